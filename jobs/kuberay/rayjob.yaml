# A search on a cluster that lives as long as the job. docs/cluster.md says what to fill in.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: flowsift-tune
spec:
  entrypoint: python jobs/tune.py s3://flowsift/data/apps -o s3://flowsift/searches/apps --trials 100
  backoffLimit: 2  # the same command resumes
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions: {mode: token}  # the operator makes the token, since it must call Ray too
    headGroupSpec:
      rayStartParams: {num-cpus: "0"}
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
        replicas: 2
        minReplicas: 2
        maxReplicas: 2
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: worker
                image: flowsift:0.1.0
                envFrom: [{secretRef: {name: flowsift}}]
                resources:
                  limits: {cpu: "4", memory: 16Gi}  # add nvidia.com/gpu for GPUs
