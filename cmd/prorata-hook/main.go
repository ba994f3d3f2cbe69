// Command prorata-hook is an OCI hook that gives a container its share. See docs/tasks/containers.md.
package main

import (
	"context"
	"fmt"
	"os"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/hooks"
	"github.com/prorata-gpu/prorata/internal/base/escape"
	"github.com/prorata-gpu/prorata/internal/install"
)

const usage = `usage: prorata-hook createRuntime|createContainer|prestart|poststop < STATE

An OCI runtime runs this binary, with the container's state on standard input.
PRORATA_SOCKET names the hypervisor's control socket.`

func main() {
	if len(os.Args) != 2 {
		fmt.Fprintln(os.Stderr, usage)
		os.Exit(2)
	}
	switch stage := os.Args[1]; stage {
	case "-h", "--help":
		fmt.Println(usage)
	case "--version":
		fmt.Println("prorata-hook version", install.Version)
	default:
		if err := hooks.Run(context.Background(), api.NewClient(api.Socket()), stage, os.Stdin); err != nil {
			fmt.Fprintln(os.Stderr, "prorata:", escape.Lines(err.Error()))
			os.Exit(1)
		}
	}
}
