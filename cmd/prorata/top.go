package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/internal/cli/report"
	"github.com/prorata-gpu/prorata/internal/dashboard"
)

const (
	// enterScreen switches to the alternate screen. It also hides the cursor, and turns off wrapping, which lines of
	// wide characters would trigger.
	enterScreen     = "\x1b[?1049h\x1b[?25l\x1b[?7l"
	leaveScreen     = "\x1b[?7h\x1b[?25h\x1b[?1049l"
	keyPollInterval = 100 * time.Millisecond
)

const topHelp = `Show this host's devices and what each tenant is using, updated every second. Scroll
with the arrow and page keys, and press q to quit.

Each device has a bar. A letter marks the shares of the tenant with that letter, a dot
marks free shares, and x marks stranded shares. Stranded shares belong to no tenant but
cannot be granted: the device is unhealthy or cordoned, or it has memory left but no
compute, or compute but no memory.

MEMORY is the use out of the limit. COMPUTE is the use out of the request, both as
percentages of the whole device. A tenant can use more than its request while the device
has idle time.`

func topCommand() *cobra.Command {
	var once, asJSON bool
	cmd := &cobra.Command{
		Use:     "top",
		Short:   "Watch each tenant's GPU memory and compute use",
		Long:    topHelp,
		Example: "  prorata top\n  prorata top --once",
		Args:    noArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			client := api.NewClient(api.Socket())
			status, err := client.Status(cmd.Context())
			if err != nil {
				return err
			}
			if asJSON {
				return report.JSON(os.Stdout, dashboard.FromStatus(status))
			}
			if once || !term.IsTerminal(unix.Stdin) || !term.IsTerminal(unix.Stdout) || os.Getenv("TERM") == "dumb" {
				lines := report.Top(dashboard.FromStatus(status), 80, false)
				_, err := fmt.Println(strings.TrimSpace(strings.Join(lines, "\n")))
				return err
			}
			ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
			defer stop()
			return (&top{client: client, status: status}).run(ctx)
		},
	}
	cmd.Flags().BoolVar(&once, "once", false, "print one snapshot and exit, as when the output is not a terminal")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print one snapshot as JSON")
	return cmd
}

// top is the state of the interactive display.
type top struct {
	client     *api.Client
	status     api.Status
	refreshErr error
	first      int // the line at the top
	drawn      string
}

func (t *top) run(ctx context.Context) (err error) {
	before, err := term.MakeRaw(unix.Stdin)
	if err != nil {
		return err
	}
	fmt.Print(enterScreen)
	defer func() {
		fmt.Print(leaveScreen)
		err = errors.Join(err, term.Restore(unix.Stdin, before))
	}()
	for lastRefresh := time.Now(); ctx.Err() == nil; {
		if time.Since(lastRefresh) >= time.Second {
			t.refresh(ctx)
			lastRefresh = time.Now()
		}
		page := t.draw()
		keys, err := readKeys()
		if err != nil || strings.ContainsAny(keys, "qQ\x03\x04") {
			return err
		}
		scroll := map[string]int{
			"j":       1,
			"\x1b[B":  1,
			"k":       -1,
			"\x1b[A":  -1,
			" ":       page,
			"\x1b[6~": page,
			"\x1b[5~": -page,
		}
		for key, lines := range scroll {
			t.first += lines * strings.Count(keys, key)
		}
	}
	return nil
}

// refresh fetches the status. It keeps the previous one on an error, as during a restart of the hypervisor.
func (t *top) refresh(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	status, err := t.client.Status(ctx)
	t.refreshErr = err
	if err == nil {
		t.status = status
	}
}

// draw returns how many lines a page has.
func (t *top) draw() int {
	width, height, err := term.GetSize(unix.Stdout)
	if err != nil || min(width, height) == 0 {
		width, height = 80, 24
	}
	lines := report.Top(dashboard.FromStatus(t.status), width, os.Getenv("NO_COLOR") == "")
	page := max(height-1, 1)
	t.first = max(min(t.first, len(lines)-page), 0)
	head := fmt.Sprintf("prorata on %q: %d active grant(s).  q: quit", t.status.Hostname, len(t.status.Grants))
	if len(lines) > page {
		head += "  arrows: scroll"
	}
	if t.refreshErr != nil {
		head = fmt.Sprintf("STALE DATA: %q", t.refreshErr)
	}
	shown := append([]string{head}, lines[t.first:min(t.first+page, len(lines))]...)
	for i, line := range shown {
		// Do not truncate a bar: it always fits, and its colour codes have no width.
		if letters := []rune(line); len(letters) > width && !strings.HasPrefix(line, "[") {
			shown[i] = string(letters[:width-1]) + ">"
		}
	}
	// Erase each line before writing it. Erasing afterwards would remove the last character of a full line.
	shown = append(shown, make([]string, page+1-len(shown))...)
	frame := "\x1b[H\x1b[K" + strings.Join(shown, "\r\n\x1b[K")
	if state := fmt.Sprint(width, height, frame); state != t.drawn {
		t.drawn = state
		fmt.Print(frame)
	}
	return page
}

// readKeys waits up to keyPollInterval for key presses. It returns the end of the input as Ctrl-D.
func readKeys() (string, error) {
	stdin := []unix.PollFd{{Fd: int32(unix.Stdin), Events: unix.POLLIN}}
	ready, err := unix.Poll(stdin, int(keyPollInterval.Milliseconds()))
	if errors.Is(err, unix.EINTR) || ready == 0 {
		return "", nil
	} else if err != nil {
		return "", err
	}
	keys := make([]byte, 256)
	if count, _ := os.Stdin.Read(keys); count > 0 {
		return string(keys[:count]), nil
	}
	return "\x04", nil
}
