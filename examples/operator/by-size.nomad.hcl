# Asks for at least 16 GiB and 100 TFLOPS of one GPU. The operator, or `prorata job run`, converts that
# to a number of shares. See docs/tasks/size-in-gib.md.
#
#   NOMAD_ADDR=http://127.0.0.1:4649 nomad job run by-size.nomad.hcl
#   prorata job run by-size.nomad.hcl                                  # without the operator

job "by-size" {
  type = "batch"

  task "main" {
    driver = "raw_exec"

    meta {
      prorata_memory = "16GiB"
      prorata_tflops = "100"
    }

    config {
      command = "/bin/sh"
      args    = ["-c", "echo on $PRORATA_DEVICES"]
    }

    resources {
      device "nvidia/share" {}
    }
  }
}
