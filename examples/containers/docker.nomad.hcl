# Runs a container on a quarter of a GPU. Give the client's Docker the daemon.json in this directory,
# so that the task keeps its GPU through restarts. See docs/tasks/containers.md.
variable "image" {
  default = "nvidia/cuda:12.9.1-base-ubuntu24.04"
}

job "docker" {
  type = "batch"

  group "group" {
    task "main" {
      driver = "docker"

      config {
        image   = var.image
        command = "nvidia-smi"
      }

      resources {
        device "nvidia/share" {
          count = 25
        }
      }
    }
  }
}
