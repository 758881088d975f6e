# A Ray Serve config: `serve run deploy/ray/serve.yaml`. docs/scaling.md describes the args.
http_options:
  host: 127.0.0.1
  port: 8000

applications:
  - name: fleet
    route_prefix: /
    import_path: snugrt.ray:application
    args:
      repository: /mnt/models
      replicas: 2
      gpus: 0.5
      budget: 4GiB
      precision: fp16
      models_per_replica: 20
    deployments:
      - name: snug
        health_check_period_s: 1
