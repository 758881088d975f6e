# Serves a repository from a volume claim named "models". UNTESTED: it has never run on a cluster.
apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: fleet
  annotations:
    serving.kserve.io/enable-prometheus-scraping: "true"
spec:
  predictor:
    minReplicas: 2
    model:
      runtime: snug
      protocolVersion: v2
      modelFormat:
        name: onnx
      storageUri: pvc://models/repository
      args: [--device, cuda, --precision, fp16, --budget, 8GiB]
      resources:
        requests: {cpu: "4", memory: 16Gi}
        limits: {cpu: "4", memory: 16Gi, nvidia.com/gpu: "1"}
