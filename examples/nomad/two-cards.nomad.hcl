# Most of each of two GPUs. A device block is always served from one card, and two blocks of more
# than half a card cannot land on the same one. The task numbers its cards 0 and 1.

variable "command" {
  type    = list(string)
  default = ["/usr/bin/nvidia-smi"]
}

job "two-cards" {
  type = "batch"

  task "main" {
    driver = "exec"

    config {
      command = var.command[0]
      args    = slice(var.command, 1, length(var.command))
    }

    resources {
      device "nvidia/share" {
        count = 60
      }

      device "nvidia/share" {
        count = 60
      }
    }
  }
}
