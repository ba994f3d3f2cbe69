package device

import "time"

// Action is what the enforcer does to a tenant that holds more memory than it was granted.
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
	// ToleranceBytes allows for the memory that the driver allocates by itself, which the stub cannot refuse.
	ToleranceBytes uint64
}
