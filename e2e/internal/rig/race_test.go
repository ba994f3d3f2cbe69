package rig

import (
	"fmt"
	"testing"

	"github.com/prorata-gpu/prorata/e2e/internal/must"
)

func TestOnlyRacesWithinContainerdAreIgnored(t *testing.T) {
	const (
		ours   = "github.com/prorata-gpu/prorata/shim.(*service).Create"
		theirs = "github.com/containerd/containerd/v2/cmd/containerd-shim-runc-v2/process.(*execProcess).Stdin"
		format = `==================
WARNING: DATA RACE
Write at 0x00c0002aec98 by goroutine 394:
  %s()
      file.go:252 +0x51

Previous read at 0x00c0002aec98 by main goroutine:
  %s()
      file.go:167 +0x54
==================
`
	)
	report := func(writer, reader string) string { return fmt.Sprintf(format, writer, reader) }
	for name, test := range map[string]struct {
		log  string
		want int
	}{
		"both ours":           {report(ours, ours), 1},
		"one ours":            {report(theirs, ours), 1},
		"both theirs":         {report(theirs, theirs), 0},
		"ours after theirs":   {report(theirs, theirs) + report(ours, theirs), 1},
		"theirs, and an exit": {report(theirs, theirs) + "Found 1 data race(s)\n", 0},
		"ours, and an exit":   {report(ours, theirs) + "Found 1 data race(s)\n", 1},
		"cut short by a kill": {report(theirs, theirs)[:60], 1},
	} {
		must.Equal(t, "the reports with "+name, len(ownReports(test.log)), test.want)
	}
}
