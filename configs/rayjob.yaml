# A RayJob, for KubeRay 1.5.1 or later. See docs/clusters.md. Never launched.
# Each retry is a new Ray cluster, so the images and the run folder live on a volume, which only the head mounts.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: cvrunner
spec:
  entrypoint: >-
    cvrunner cv --config confirmatory
    --data /study/images --out /study/run --gpus-per-fit 1
  backoffLimit: 3
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0"
    enableInTreeAutoscaling: true
    authOptions:
      mode: token
    headGroupSpec:
      rayStartParams:
        num-cpus: "0"  # the head runs the driver and no task
      template:
        spec:
          securityContext:
            fsGroup: 100  # the image's group, so that it can write to the volume
          containers:
            - name: head
              image: &image YOUR_REGISTRY/cvrunner:0.1.0  # EDIT: built from configs/Dockerfile
              env: &env
                - {name: RAY_USAGE_STATS_ENABLED, value: "0"}
                - {name: RAY_USAGE_STATS_REPORT_URL, value: "http://127.0.0.1:9/"}
              resources:
                limits: {cpu: "4", memory: 16Gi}
              volumeMounts:
                - {name: study, mountPath: /study}
          volumes:
            - name: study
              persistentVolumeClaim:
                claimName: cvrunner-study
    workerGroupSpecs:
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: worker
                image: *image
                env: *env
                resources:
                  limits: {cpu: "4", memory: 24Gi, nvidia.com/gpu: "1"}
