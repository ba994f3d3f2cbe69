# JupyterLab with PyTorch on a share of a GPU. See docs/tasks/vllm-ollama-jupyter.md.
# Each GPU client needs a host volume named "jupyter" that user 1000 can write.
#
#   nomad var put nomad/jobs/jupyter token="$(openssl rand -hex 32)"
#   nomad job run jupyter.nomad.hcl
#
# Whoever has the token can run any code in the container, and the token travels over plain HTTP.
# Outside a trusted network, use an SSH tunnel or a proxy with TLS.

variable "image" {
  type    = string
  default = "quay.io/jupyter/pytorch-notebook:cuda12-2026-07-28"
}

variable "shares" {
  description = "How much of the GPU to use. By default a GPU has 100 shares."
  type        = number
  default     = 25
}

job "jupyter" {
  # The first start pulls the image.
  update {
    healthy_deadline  = "35m"
    progress_deadline = "40m"
  }

  group "jupyter" {
    network {
      port "http" {
        to = 8888
      }
    }

    service {
      name     = "jupyter"
      provider = "nomad"
      port     = "http"

      # This route needs no token, and returns only the version.
      check {
        type     = "http"
        path     = "/api"
        interval = "10s"
        timeout  = "5s"
      }
    }

    volume "work" {
      type   = "host"
      source = "jupyter"
    }

    task "lab" {
      driver = "docker"
      user   = "1000:100" # the image's jovyan; a share does not need root

      config {
        image              = var.image
        image_pull_timeout = "30m"
        ports              = ["http"]
        cap_drop           = ["all"]

        # PyTorch's DataLoader passes batches through /dev/shm, and Docker's default is only 64 MiB.
        shm_size = 2 * 1024 * 1024 * 1024

        command = "start-notebook.py"
        args = [
          "--ServerApp.root_dir=/home/jovyan/work",

          # All kernels draw on the one share, and an idle kernel keeps its tensors and its CUDA context
          # of about 0.5 GiB. Stop kernels that have been idle for an hour, even if their tab is open.
          "--MappingKernelManager.cull_idle_timeout=3600",
          "--MappingKernelManager.cull_connected=True",
        ]
      }

      volume_mount {
        volume      = "work"
        destination = "/home/jovyan/work"
      }

      # The task does not start until the Nomad variable has a token.
      template {
        destination          = "secrets/jupyter.env"
        env                  = true
        error_on_missing_key = true
        data                 = <<-EOT
          JUPYTER_TOKEN={{ with nomadVar "nomad/jobs/jupyter" }}{{ .token | toJSON }}{{ end }}
        EOT
      }

      # If you install JAX or TensorFlow, these keep the first kernel from taking most of the share.
      env {
        XLA_PYTHON_CLIENT_PREALLOCATE = "false"
        TF_FORCE_GPU_ALLOW_GROWTH     = "true"
      }

      # A training loop gets at most half of the GPU's time, even when the GPU is otherwise idle.
      # Remove this before you time kernels, or raise it if you ask for more than half of the GPU.
      meta {
        prorata_compute_limit = "50"
      }

      resources {
        cpu    = 2000
        memory = 8192 # host memory in MiB, which includes /dev/shm

        device "nvidia/share" {
          count = var.shares
        }
      }
    }
  }
}
