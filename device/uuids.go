package device

import (
	"fmt"
	"slices"
	"strings"
)

// UUIDs names devices in settings that may be the same on every host. A card's UUID covers its
// MIG instances.
type UUIDs []string

// Validate reports an entry that can be no UUID, such as an index.
func (list UUIDs) Validate() error {
	for _, uuid := range list {
		if strings.Count(uuid, "-") < 4 || strings.ContainsAny(uuid, " \t\n,") {
			return fmt.Errorf("%.60q is not a UUID; list each as `prorata discover` shows it", uuid)
		}
	}
	return nil
}

// Cover reports whether the list names a device or its card.
func (list UUIDs) Cover(d Device) bool {
	return slices.ContainsFunc(list, func(uuid string) bool {
		return strings.EqualFold(uuid, d.UUID) || strings.EqualFold(uuid, d.CardUUID())
	})
}
