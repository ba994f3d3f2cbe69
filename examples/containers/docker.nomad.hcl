# A container with a quarter of a card. The client's Docker has daemon.json from this folder.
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
