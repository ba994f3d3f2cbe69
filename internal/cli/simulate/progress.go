package simulate

import (
	"fmt"
	"io"
	"strings"
	"time"
)

const barWidth = 30

// Bar is a progress bar for a terminal.
type Bar struct {
	w       io.Writer
	start   time.Time
	percent int
}

// NewBar returns a bar that shows nothing until it is Set.
func NewBar(w io.Writer) *Bar {
	return &Bar{w: w, start: time.Now(), percent: -1}
}

// Set shows that a part of the work, above 0 and at most 1, is done.
func (b *Bar) Set(part float64) {
	percent := int(part*100 + 1e-6)
	if percent == b.percent {
		return
	}
	b.percent = percent
	var left string
	if percent >= 2 {
		left = fmt.Sprintf(", %s left", time.Duration(float64(time.Since(b.start))*(1-part)/part).Round(time.Second))
	}
	filled := percent * barWidth / 100
	// A failure to draw the bar must not stop the simulation.
	_, _ = fmt.Fprintf(b.w, "\r[%s%s] %3d%%%s\x1b[K",
		strings.Repeat("#", filled), strings.Repeat(".", barWidth-filled), percent, left)
}

// Clear removes the bar.
func (b *Bar) Clear() {
	_, _ = io.WriteString(b.w, "\r\x1b[K")
}
