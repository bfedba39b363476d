# A training run on Kubernetes, for KubeRay 1.6 or newer. Build deploy/Dockerfile, push the image
# where your nodes can pull it, put its name at `&image` below, and then:
#
#   kubectl apply --filename deploy/rayjob.yaml
#   kubectl logs --follow job/selfplay
#
# `kubectl delete rayjob selfplay` ends the run and keeps the volume. Applying again resumes it.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: selfplay
spec:
  accessModes: [ReadWriteOnce] # Only the head mounts it.
  resources:
    requests:
      storage: 50Gi
---
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: selfplay
spec:
  # The run asks the autoscaler for its share: here as much as one GPU pod and four CPU pods have.
  # With no GPUs, set cluster.share.gpus=0 and the learner trains on a CPU pod.
  entrypoint: >-
    selfplay train cluster --address auto --run-dir /data/runs/cluster
    --set cluster.share.cpus=72 --set cluster.share.gpus=1
  # A retry is a new Ray cluster and the same command, which resumes from the last checkpoint with
  # a whole time budget of its own.
  backoffLimit: 20
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 600
  rayClusterSpec:
    rayVersion: "2.61.0" # As in constraints.txt.
    # KubeRay keeps a random token in a Secret named after the cluster, and gives it to every pod.
    # To use a Secret of your own, with the key auth_token, add `secretName`.
    authOptions:
      mode: token
    # The autoscaler is a second container of the head's pod, with the same image.
    enableInTreeAutoscaling: true
    autoscalerOptions:
      version: v2 # Version 1 drops the label selectors by which a run asks for nodes.
      securityContext: &unprivileged
        allowPrivilegeEscalation: false
        capabilities:
          drop: [ALL]
    headGroupSpec:
      rayStartParams:
        num-cpus: "0" # Its cores are for the driver and the replay buffer.
      template:
        spec:
          securityContext: &user
            runAsNonRoot: true
            runAsUser: 1000
            runAsGroup: 1000
            fsGroup: 1000 # Makes the volume writable.
            seccompProfile:
              type: RuntimeDefault
          containers:
            - name: head
              image: &image selfplay:0.2.0
              securityContext: *unprivileged
              env:
                - name: MLFLOW_TRACKING_URI # Its artifacts go to /data/mlruns.
                  value: sqlite:////data/mlflow.db
                # By default Ray takes a minute to notice a node whose link is cut.
                - name: RAY_health_check_period_ms
                  value: "1000"
                - name: RAY_health_check_timeout_ms
                  value: "3000"
                - name: RAY_health_check_failure_threshold
                  value: "5"
              ports:
                - {name: gcs-server, containerPort: 6379}
                - {name: dashboard, containerPort: 8265}
              resources:
                requests: {cpu: "4", memory: 8Gi}
                limits: {cpu: "4", memory: 8Gi}
              volumeMounts:
                - {name: data, mountPath: /data}
          volumes:
            - name: data
              persistentVolumeClaim:
                claimName: selfplay
    # The job starts with the head alone. The autoscaler adds these pods, and removes idle ones.
    workerGroupSpecs:
      - groupName: cpu # Self-play. These may be spot machines.
        replicas: 0
        minReplicas: 0
        maxReplicas: 64
        rayStartParams: {}
        template:
          spec:
            securityContext: *user
            containers:
              - name: worker
                image: *image
                securityContext: *unprivileged
                resources:
                  requests: {cpu: "16", memory: 24Gi}
                  limits: {cpu: "16", memory: 24Gi}
      - groupName: gpu # The learner. For a share of more GPUs, raise maxReplicas too.
        replicas: 0
        minReplicas: 0
        maxReplicas: 1
        rayStartParams: {}
        template:
          spec:
            securityContext: *user
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            containers:
              - name: worker
                image: *image
                securityContext: *unprivileged
                resources:
                  requests: {cpu: "8", memory: 24Gi, nvidia.com/gpu: "1"}
                  limits: {cpu: "8", memory: 24Gi, nvidia.com/gpu: "1"}
