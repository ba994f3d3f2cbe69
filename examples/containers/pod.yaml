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
    # Without this, each container of the pod would get 25 shares of its own.
    prorata/containers: cuda
spec:
  runtimeClassName: prorata
  restartPolicy: Never
  containers:
    - name: cuda
      image: nvidia/cuda:12.9.1-base-ubuntu24.04
      command: [nvidia-smi]
