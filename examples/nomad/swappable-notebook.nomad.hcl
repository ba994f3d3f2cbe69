# JupyterLab on swappable shares. While a notebook is idle, its GPU memory may move to host RAM, so that more
# notebooks run than the GPU holds. The next cell that uses the GPU waits until the memory is back.
# The GPU clients need a swap region, as in config/swap.yaml. See docs/tasks/swap.md.
#
#   nomad var put nomad/jobs/notebook token="$(openssl rand -hex 32)"
#   nomad job run swappable-notebook.nomad.hcl
#
# Whoever has the token can run any code in the container, and the token travels over plain HTTP.
# Outside a trusted network, use an SSH tunnel or a proxy with TLS. jupyter.nomad.hcl shows how to keep files.

variable "image" {
  type    = string
  default = "quay.io/jupyter/pytorch-notebook:cuda12-2026-07-28"
}

variable "notebooks" {
  description = "How many to run. Four of 25 shares fit a swap region of 50 with a factor of 2."
  type        = number
  default     = 4
}

variable "shares" {
  description = "The memory limit of each, in shares of the GPU."
  type        = number
  default     = 25
}

job "notebook" {
  # The first start pulls the image.
  update {
    healthy_deadline  = "35m"
    progress_deadline = "40m"
  }

  group "notebook" {
    count = var.notebooks

    network {
      port "http" {
        to = 8888
      }
    }

    service {
      name     = "notebook"
      provider = "nomad"
      port     = "http"

      # This route makes no CUDA call, so the check swaps nothing in.
      check {
        type     = "http"
        path     = "/api"
        interval = "10s"
        timeout  = "5s"
      }
    }

    task "lab" {
      driver = "docker"
      user   = "1000:100" # the image's jovyan

      config {
        image              = var.image
        image_pull_timeout = "30m"
        ports              = ["http"]
        cap_drop           = ["all"]
        shm_size           = 2 * 1024 * 1024 * 1024
        command            = "start-notebook.py"
      }

      # The task does not start until the Nomad variable has a token.
      template {
        destination          = "secrets/jupyter.env"
        env                  = true
        error_on_missing_key = true
        data                 = <<-EOT
          JUPYTER_TOKEN={{ with nomadVar "nomad/jobs/notebook" }}{{ .token | toJSON }}{{ end }}
        EOT
      }

      resources {
        cpu    = 1000
        memory = 8192 # host memory in MiB; swapped-out GPU memory counts against the host's swapMemory instead

        # This must be the task's only device block for GPUs.
        device "nvidia/swap" {
          count = var.shares

          # Nomad only counts free shares. This keeps it from a GPU whose swap region is too small for one notebook.
          # The operator adds the constraint by itself.
          constraint {
            attribute = "${device.attr.max_shares}"
            operator  = ">="
            value     = var.shares
          }
        }
      }
    }
  }
}
