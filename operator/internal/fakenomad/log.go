package fakenomad

import (
	"strings"
	"sync"

	"github.com/hashicorp/go-hclog"
)

// Log records what is logged during a test. It is safe for concurrent use.
type Log struct {
	mu   sync.Mutex
	text strings.Builder
}

// Logger returns a logger that writes to the log.
func (l *Log) Logger() hclog.Logger { return hclog.New(&hclog.LoggerOptions{Output: l}) }

func (l *Log) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *Log) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

// Count returns how often a text has been logged.
func (l *Log) Count(text string) int { return strings.Count(l.String(), text) }
