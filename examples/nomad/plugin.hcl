# For the config of each Nomad client that has GPUs. The program nomad-device-prorata goes in the
# client's plugin_dir.

plugin "nomad-device-prorata" {}

# Only for the figures in `nomad alloc status -stats`.
telemetry {
  publish_allocation_metrics = true
}
