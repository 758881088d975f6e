# Lets KServe serve ONNX models with `snug serve`. UNTESTED: it has never run on a cluster.
apiVersion: serving.kserve.io/v1alpha1
kind: ServingRuntime
metadata:
  name: snug
spec:
  annotations:
    prometheus.kserve.io/path: /metrics
    prometheus.kserve.io/port: "8000"
  protocolVersions: [v2]
  supportedModelFormats:
    - name: onnx
      version: "1"
      autoSelect: false
  containers:
    - name: kserve-container
      # Build deploy/Dockerfile, push it to your registry, and name it here.
      image: registry.example.com/snug:latest
      # An InferenceService's args are further flags.
      command: [snug, serve, /mnt/models, --host, 0.0.0.0, --port, "8000"]
      env:
        # To require a bearer token, make the Secret before the pods start:
        #   kubectl create secret generic snug-token --from-file=token=FILE
        - name: SNUG_TOKEN
          valueFrom:
            secretKeyRef: {name: snug-token, key: token, optional: true}
      ports:
        - containerPort: 8000
          protocol: TCP
      # Allows half an hour for loading the repository.
      startupProbe:
        httpGet: {path: /v2/health/live, port: 8000}
        periodSeconds: 5
        failureThreshold: 360
      livenessProbe:
        httpGet: {path: /v2/health/live, port: 8000}
        timeoutSeconds: 5
      readinessProbe:
        httpGet: {path: /v2/health/ready, port: 8000}
        timeoutSeconds: 5
      securityContext:
        runAsNonRoot: true
        allowPrivilegeEscalation: false
        capabilities:
          drop: [ALL]
