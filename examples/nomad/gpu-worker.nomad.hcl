# A quarter of a GPU, served to nodes that have none. See remote-client.nomad.hcl.
#
#   token=$(openssl rand -hex 32)
#   nomad var put nomad/jobs/gpu-worker token=$token
#   nomad var put nomad/jobs/remote-client token=$token
#   nomad job run gpu-worker.nomad.hcl
#
# On a network that you do not trust, add --tls-cert and --tls-key.

variable "prorata" {
  type    = string
  default = "/usr/local/bin/prorata"
}

job "gpu-worker" {
  group "worker" {
    network {
      port "gpu" {}
    }

    service {
      name     = "gpu-worker"
      provider = "nomad"
      port     = "gpu"

      check {
        type     = "tcp"
        interval = "10s"
        timeout  = "2s"
      }
    }

    task "main" {
      driver = "exec"

      config {
        command = var.prorata
        args = [
          "worker", "-n", "native", "-p", "${NOMAD_PORT_gpu}", "-s", "${NOMAD_TASK_DIR}",
          "--bind", "${NOMAD_IP_gpu}", "--max-clients", "4", "--host-memory", "512MiB",
          "--token-file", "${NOMAD_SECRETS_DIR}/token",
        ]
      }

      env {
        TF_ENABLE_LOG = "1"
      }

      # The worker takes up a new token by itself, and its clients run on.
      template {
        destination = "secrets/token"
        change_mode = "noop"
        data        = "{{ with nomadVar \"nomad/jobs/gpu-worker\" }}{{ .token }}{{ end }}"
      }

      resources {
        # Each client's process holds its pinned memory, and a few hundred MiB of the driver's.
        memory = 4096

        device "nvidia/share" {
          count = 25
        }
      }
    }
  }
}
