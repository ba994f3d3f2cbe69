# vLLM's OpenAI-compatible server on a share of a GPU. See docs/tasks/vllm-ollama-jupyter.md.
# Each GPU client needs a host volume named "vllm".
#
#   nomad var put nomad/jobs/vllm api_key="$(openssl rand -hex 32)"
#   nomad job run vllm.nomad.hcl

variable "image" {
  type    = string
  default = "vllm/vllm-openai:v0.19.1"
}

variable "model" {
  type    = string
  default = "Qwen/Qwen3-0.6B"
}

variable "shares" {
  description = "How much of the GPU to use. By default a GPU has 100 shares."
  type        = number
  default     = 25
}

job "vllm" {
  # The first start pulls the image, downloads the model and compiles kernels.
  update {
    healthy_deadline  = "45m"
    progress_deadline = "50m"
  }

  group "vllm" {
    network {
      port "http" {
        to = 8000
      }
    }

    service {
      name     = "vllm"
      provider = "nomad"
      port     = "http"

      check {
        type     = "http"
        path     = "/health"
        interval = "10s"
        timeout  = "5s"
      }
    }

    volume "cache" {
      type   = "host"
      source = "vllm"
    }

    task "server" {
      driver       = "docker"
      kill_timeout = "30s"

      config {
        image              = var.image
        image_pull_timeout = "30m"
        ports              = ["http"]

        # vLLM's processes communicate through /dev/shm, and Docker's default is only 64 MiB.
        shm_size = 2 * 1024 * 1024 * 1024

        # The image's entrypoint is `vllm serve`.
        args = [
          var.model,

          # This is a fraction of the share, which is all that vLLM sees of the GPU. vLLM exits unless
          # that much is free after it has created its CUDA context, which takes about 0.5 GiB of the
          # share. Leave at least 1 GiB for the context and the CUDA graphs: 0.8 suits a share of
          # 5 GiB, and 0.9 one of 20 GiB.
          "--gpu-memory-utilization", "0.8",

          # vLLM also exits unless the KV cache can hold one sequence of this length. The default is
          # the model's maximum, which a small share may have no room for.
          "--max-model-len", "8192",

          # Fewer concurrent sequences need fewer CUDA graphs and less working memory.
          "--max-num-seqs", "32",
        ]
      }

      # Keeps the downloaded models and the compiled kernels for the next start.
      volume_mount {
        volume      = "cache"
        destination = "/root/.cache"
      }

      # The key protects /v1, but not every other route: keep the port on a trusted network.
      # For a gated model, add hf_token to the Nomad variable.
      template {
        destination          = "secrets/vllm.env"
        env                  = true
        error_on_missing_key = true
        data                 = <<-EOT
          {{ with nomadVar "nomad/jobs/vllm" -}}
          VLLM_API_KEY={{ .api_key | toJSON }}
          {{ range .Tuples }}{{ if eq .K "hf_token" }}HF_TOKEN={{ .V | toJSON }}{{ end }}{{ end }}
          {{- end }}
        EOT
      }

      # On a busy GPU, this task goes before tenants of a lower QoS, up to its share of the time.
      # With no prorata_compute_limit, it may also use all idle time.
      meta {
        prorata_qos = "high"
      }

      resources {
        cpu    = 4000
        memory = 12288 # host memory in MiB, which includes /dev/shm

        device "nvidia/share" {
          count = var.shares
        }
      }
    }
  }
}
