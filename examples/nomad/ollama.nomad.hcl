# Ollama on a share of a GPU. See docs/tasks/vllm-ollama-jupyter.md.
# Each GPU client needs a host volume named "ollama".
#
#   nomad job run ollama.nomad.hcl
#   nomad alloc exec -job ollama ollama run qwen3:0.6b "Say hello"
#
# Ollama has no authentication: anyone who can reach its port can run, pull and delete models.
# Keep it on a trusted network, or behind a proxy.

variable "image" {
  type    = string
  default = "ollama/ollama:0.32.15"
}

variable "shares" {
  description = "How much of the GPU to use. By default a GPU has 100 shares."
  type        = number
  default     = 25
}

job "ollama" {
  # The first start pulls the image.
  update {
    healthy_deadline  = "25m"
    progress_deadline = "30m"
  }

  group "ollama" {
    network {
      port "http" {
        to = 11434
      }
    }

    service {
      name     = "ollama"
      provider = "nomad"
      port     = "http"

      check {
        type     = "http"
        path     = "/api/version"
        interval = "10s"
        timeout  = "5s"
      }
    }

    volume "models" {
      type   = "host"
      source = "ollama"
    }

    task "server" {
      driver = "docker"

      config {
        image              = var.image
        image_pull_timeout = "20m"
        ports              = ["http"]
      }

      volume_mount {
        volume      = "models"
        destination = "/root/.ollama"
      }

      # Ollama asks CUDA how much memory the GPU has, and is told the size of the share. If a model
      # does not fit, Ollama does not fail: it runs some layers on the CPU, as `ollama ps` shows.
      # It leaves 1 GiB free when it fits a model. To change that, set LLAMA_ARG_FIT_TARGET (in MiB),
      # and not OLLAMA_GPU_OVERHEAD, which this version does not use for that.
      env {
        # Each loaded model has its own process, whose CUDA context takes about 0.5 GiB of the share.
        OLLAMA_MAX_LOADED_MODELS = "1"

        # The KV cache grows with the product of these two. Without the second, Ollama chooses from
        # 4,096 to 262,144 tokens by the size of the share.
        OLLAMA_NUM_PARALLEL   = "2"
        OLLAMA_CONTEXT_LENGTH = "8192"

        # The share stays reserved for this task, so unloading an idle model would help nobody.
        OLLAMA_KEEP_ALIVE = "-1"

        # prorata limits CUDA, and not Vulkan.
        OLLAMA_VULKAN = "0"
      }

      # The task is guaranteed its share of the GPU's time, and may use all idle time. To stop it at
      # half of the time even then:
      #
      #   meta {
      #     prorata_compute_limit = "50"
      #   }

      resources {
        cpu    = 2000
        memory = 8192 # host memory in MiB, which also holds any layers that do not fit in the share

        device "nvidia/share" {
          count = var.shares
        }
      }
    }
  }
}
