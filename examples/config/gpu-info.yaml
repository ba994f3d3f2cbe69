# For --gpu-info-config: your own prices for chargeback, and GPU models that the built-in catalogue lacks.
- model: H100_SXM
  fullModelName: NVIDIA H100 80GB HBM3
  vendor: NVIDIA
  costPerHour: 2.5
  fp16TFlops: 989

- model: Prototype
  fullModelName: Unlisted Prototype 16GB
  vendor: NVIDIA
  costPerHour: 0.4
  fp16TFlops: 90.5
