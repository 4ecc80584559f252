# Serves a registered model. The secret must hold FLOWSIFT_TOKEN; docs/cluster.md lists the rest.
apiVersion: ray.io/v1
kind: RayService
metadata:
  name: flowsift
spec:
  serveConfigV2: |
    http_options: {host: 0.0.0.0, port: 8000}
    applications:
      - name: flowsift
        import_path: flowsift_serving.graph:build
        args:
          models: {apps: "models:/apps@champion"}
          replicas: 2
  rayClusterConfig:
    rayVersion: "2.61.0"
    authOptions: {mode: token}  # the operator makes the token, since it must call Ray too
    enableInTreeAutoscaling: true  # without it, maxReplicas does nothing
    headGroupSpec:
      rayStartParams: {}
      template:
        spec:
          containers:
            - name: head
              image: flowsift:0.1.0
              envFrom: [{secretRef: {name: flowsift}}]
              resources:
                limits: {cpu: "2", memory: 8Gi}
    workerGroupSpecs:
      - groupName: workers
        replicas: 1
        minReplicas: 1
        maxReplicas: 4
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: worker
                image: flowsift:0.1.0
                envFrom: [{secretRef: {name: flowsift}}]
                resources:
                  limits: {cpu: "2", memory: 8Gi}
