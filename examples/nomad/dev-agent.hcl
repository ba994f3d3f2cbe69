# A throwaway single-node Nomad agent with prorata's plugin, for docs/getting-started.md.
# It listens on 127.0.0.1 only, and contacts nothing else.
#
#   sudo nomad agent -dev -config dev-agent.hcl -plugin-dir DIRECTORY_WITH_THE_PLUGIN

plugin "nomad-device-prorata" {}

bind_addr            = "127.0.0.1"
log_level            = "INFO"
disable_update_check = true

advertise {
  http = "127.0.0.1"
  rpc  = "127.0.0.1"
  serf = "127.0.0.1"
}

client {
  network_interface = "lo"
  cpu_total_compute = 100000 # Nomad cannot detect the CPU speed of some virtual machines.

  options = {
    # Do not probe cloud metadata services, and do not touch the host's Docker.
    "fingerprint.denylist" = "env_aws,env_gce,env_azure,env_digitalocean,consul,vault"
    "driver.allowlist"     = "raw_exec,exec"
  }
}

consul {
  # The agent polls this address even with everything else turned off.
  address          = "unix:///nonexistent/consul.sock"
  auto_advertise   = false
  server_auto_join = false
  client_auto_join = false
}

vault {
  enabled = false
}

# `nomad alloc status -stats` shows GPU use only with this.
telemetry {
  publish_allocation_metrics = true
}

plugin "raw_exec" {
  config {
    enabled = true
  }
}
