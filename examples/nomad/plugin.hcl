# For the configuration of each Nomad client that has GPUs. The binary nomad-device-prorata must be in
# the client's plugin_dir. `prorata setup nomad` links the binary and adds the plugin block for you.

plugin "nomad-device-prorata" {}

# Optional: this enables the GPU statistics in `nomad alloc status -stats`.
telemetry {
  publish_allocation_metrics = true
}
