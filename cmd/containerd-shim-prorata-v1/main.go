// Command containerd-shim-prorata-v1 is the containerd runtime io.containerd.prorata.v1. See docs/tasks/containers.md.
package main

import (
	"context"
	"fmt"
	"os"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/internal/base/escape"
	"github.com/prorata-gpu/prorata/internal/install"
	"github.com/prorata-gpu/prorata/shim"
)

func main() {
	if err := shim.Run(context.Background(), api.Socket(), install.Version); err != nil {
		fmt.Fprintf(os.Stderr, "%s: %s\n", shim.Name, escape.Lines(err.Error()))
		os.Exit(1)
	}
}
