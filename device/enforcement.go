package device

import "time"

// Action is what is done about a tenant that holds more memory than it was granted.
type Action string

// The actions, as the config file spells them.
const (
	ActionOff  Action = "off"
	ActionWarn Action = "warn"
	ActionKill Action = "kill"
)

// Enforcement is the rule for tenants that the stub has not kept within their limits.
type Enforcement struct {
	Action Action
	// Grace is how long a tenant may stay over its limit.
	Grace time.Duration
	// ToleranceBytes is for what a driver takes by itself, which no stub can refuse.
	ToleranceBytes uint64
}
