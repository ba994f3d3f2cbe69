// Command nomad-device-prorata is the Nomad device plugin. Nomad starts it from its plugin_dir.
package main

import (
	"fmt"
	"os"

	"github.com/hashicorp/go-hclog"

	"github.com/prorata-gpu/prorata/driver"
	"github.com/prorata-gpu/prorata/driver/wire"
	"github.com/prorata-gpu/prorata/internal/base/escape"
	"github.com/prorata-gpu/prorata/internal/install"
)

func main() {
	if len(os.Args) == 2 && os.Args[1] == "--version" {
		fmt.Println(driver.Name, "version", install.Version)
		return
	}
	// Nomad reads JSON lines from the plugin into its own log, with their levels.
	log := hclog.New(&hclog.LoggerOptions{JSONFormat: true, Level: hclog.Info, Output: escape.JSONWriter(os.Stderr)})
	wire.Serve(driver.New(install.Version, log), log)
}
