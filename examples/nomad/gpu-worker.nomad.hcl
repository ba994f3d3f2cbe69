# Runs a worker, which serves a quarter of a GPU over the network to nodes that have no GPU.
# See remote-client.nomad.hcl and docs/tasks/remote-gpus.md.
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

# Where the task finds cuBLAS and cuDNN, which PyTorch and llama.cpp need, if they are not on the loader's path.
# Separate directories with colons. An exec task sees those under /usr, but not /opt or /home.
variable "library_path" {
  type    = string
  default = ""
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
          "--bind", "${NOMAD_IP_gpu}", "--max-clients", "4", "--host-memory", "1GiB",
          "--token-file", "${NOMAD_SECRETS_DIR}/token", "--library-path", var.library_path,
        ]
      }

      env {
        TF_ENABLE_LOG = "1"
      }

      # The worker loads a new token without a restart, so its clients keep running.
      template {
        destination = "secrets/token"
        change_mode = "noop"
        data        = "{{ with nomadVar \"nomad/jobs/gpu-worker\" }}{{ .token }}{{ end }}"
      }

      resources {
        # Host memory. Each client needs its pinned memory, and about 1 GiB for the driver, cuBLAS and cuDNN.
        # The cache of code images takes up to 512 MiB.
        memory = 6144

        device "nvidia/share" {
          count = 25
        }
      }
    }
  }
}
