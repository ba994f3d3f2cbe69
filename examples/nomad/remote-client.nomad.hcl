# A job that finds gpu-worker.nomad.hcl by its service, and uses its GPU. Its node needs prorata
# installed, and no GPU, driver, plugin or hypervisor.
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

    # Of several workers, this picks one for each allocation. A running program stays with its own.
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
