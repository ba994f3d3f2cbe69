// Command prorata-runtime is a runc wrapper that gives containers their shares. See docs/tasks/containers.md.
package main

import (
	"context"
	"fmt"
	"os"

	"github.com/prorata-gpu/prorata/internal/base/escape"
	"github.com/prorata-gpu/prorata/shim/wrapper"
)

func main() {
	fmt.Fprintln(os.Stderr, escape.Lines(fmt.Sprint(wrapper.Run(context.Background(), os.Args[1:]))))
	os.Exit(1)
}
