apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata:
  name: prorata
handler: prorata
---
apiVersion: v1
kind: Pod
metadata:
  name: quarter
  namespace: default
  annotations:
    prorata/shares: "25"
    # Without this, every container of the pod would take 25 shares.
    prorata/containers: cuda
spec:
  runtimeClassName: prorata
  restartPolicy: Never
  containers:
    - name: cuda
      image: nvidia/cuda:12.9.1-base-ubuntu24.04
      command: [nvidia-smi]
