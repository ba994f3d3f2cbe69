# Finds the worker of gpu-worker.nomad.hcl through its Nomad service, and uses its GPU over the network.
# This job's node needs prorata installed, but no GPU, driver, plugin or hypervisor.
#
#   nomad job run remote-client.nomad.hcl
#   nomad alloc logs -job remote-client

variable "prorata" {
  type    = string
  default = "/usr/local/bin/prorata"
}

variable "command" {
  type    = list(string)
  default = ["/usr/local/lib/prorata/cuda-probe", "info", "work"]
}

job "remote-client" {
  type = "batch"

  task "main" {
    driver = "exec"

    config {
      command = var.prorata
      args    = concat(["run", "--remote", "$${WORKER}", "--"], var.command)
    }

    # If there are several workers, this picks one for each allocation. A running task keeps its worker.
    template {
      destination = "secrets/worker.env"
      env         = true
      change_mode = "noop"
      data        = <<-EOT
        {{ range nomadService 1 (env "NOMAD_ALLOC_ID") "gpu-worker" }}
        WORKER=[{{ .Address }}]:{{ .Port }}
        {{ end }}
        PRORATA_TOKEN={{ with nomadVar "nomad/jobs/remote-client" }}{{ .token }}{{ end }}
      EOT
    }
  }
}
