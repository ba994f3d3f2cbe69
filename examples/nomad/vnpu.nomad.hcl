# A vNPU of template vir02 on an Ascend 310P3. `prorata discover` lists the counts that a model takes.
#
#   nomad job run vnpu.nomad.hcl
#   nomad alloc logs -job vnpu

job "vnpu" {
  type = "batch"

  task "main" {
    driver = "exec"

    config {
      command = "/bin/sh"
      args    = ["-c", "/usr/local/bin/npu-smi info"]
    }

    resources {
      device "huawei/share" {
        count = 2

        # What a count comes to differs by model.
        constraint {
          attribute = "${device.attr.type}"
          value     = "Ascend310P"
        }
      }
    }
  }
}
