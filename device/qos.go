package device

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// QoS says how urgent a tenant's work is. The zero value means that none was asked for.
type QoS uint8

// The levels, from the least urgent.
const (
	QoSLow QoS = iota + 1
	QoSMedium
	QoSHigh
	QoSCritical
)

var qosNames = []string{"low", "medium", "high", "critical"}

// ParseQoS reads the name of a level, in any letter case.
func ParseQoS(text string) (QoS, error) {
	at := slices.Index(qosNames, strings.ToLower(strings.TrimSpace(text)))
	if at < 0 {
		return 0, fmt.Errorf("%.40q is not a QoS level; use low, medium, high or critical", text)
	}
	return QoSLow + QoS(at), nil
}

// Level returns the level that applies, which is medium if none was asked for.
func (q QoS) Level() QoS {
	if q < QoSLow || q > QoSCritical {
		return QoSMedium
	}
	return q
}

func (q QoS) String() string { return qosNames[q.Level()-QoSLow] }

// MarshalText gives the level's name.
func (q QoS) MarshalText() ([]byte, error) { return []byte(q.String()), nil }

// UnmarshalText is [ParseQoS].
func (q *QoS) UnmarshalText(text []byte) (err error) {
	*q, err = ParseQoS(string(text))
	return err
}

// QoSCeilings has the highest level that a host honours for each Nomad namespace. The key "*" is for
// those that have no entry of their own.
type QoSCeilings map[string]QoS

// Apply returns the level that a task gets. One that asks for none is held to the ceiling too.
func (c QoSCeilings) Apply(namespace string, asked QoS) QoS {
	if ceiling := cmp.Or(c[namespace], c["*"], QoSCritical); asked.Level() > ceiling {
		return ceiling
	}
	return asked
}
