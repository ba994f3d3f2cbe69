package device

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
)

// UUIDs names devices in settings that may be the same on every host. A GPU's UUID covers its
// MIG instances.
type UUIDs []string

// Validate reports an entry that cannot be a UUID, such as an index.
func (list UUIDs) Validate() error {
	for _, uuid := range list {
		if strings.Count(uuid, "-") < 4 || strings.ContainsAny(uuid, " \t\n,") {
			return notUUID(uuid)
		}
	}
	return nil
}

func notUUID(text string) error {
	return fmt.Errorf("%.60q is not a UUID; list each as \"prorata discover\" shows it", text)
}

// Cover reports whether the list names a device or its GPU.
func (list UUIDs) Cover(d Device) bool {
	return slices.ContainsFunc(list, func(uuid string) bool {
		return sameUUID(uuid, d.UUID) || sameUUID(uuid, d.CardUUID())
	})
}

// Warnings describes the entries that name none of the devices and are not well-formed UUIDs either,
// and so cannot be meant for another host.
func (list UUIDs) Warnings(devices []Device) (warnings []string) {
	for _, uuid := range list {
		if !IsUUID(uuid) && !slices.ContainsFunc(devices, UUIDs{uuid}.Cover) {
			warnings = append(warnings, notUUID(uuid).Error())
		}
	}
	return warnings
}

// IsUUID reports whether text has the form of a device's UUID.
func IsUUID(text string) bool { return uuidPattern().MatchString(text) }

// uuidPattern matches NVIDIA's UUIDs, those that drivers before R470 gave to MIG instances, and
// Ascend's VDie ids.
var uuidPattern = sync.OnceValue(func() *regexp.Regexp {
	const nvidia = `[[:xdigit:]]{8}(-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12}`
	const ascend = `[[:xdigit:]]{1,8}(-[[:xdigit:]]{1,8}){4}`
	return regexp.MustCompile(`(?i)^((GPU-|MIG-)?` + nvidia + `|MIG-GPU-` + nvidia + `/\d+/\d+|` + ascend + `)$`)
})

// sameUUID ignores letter case, and the prefix that NVML adds and CUDA leaves out.
func sameUUID(a, b string) bool {
	bare := func(uuid string) string {
		if len(uuid) > 4 && (strings.EqualFold(uuid[:4], "GPU-") || strings.EqualFold(uuid[:4], "MIG-")) {
			return uuid[4:]
		}
		return uuid
	}
	return strings.EqualFold(bare(a), bare(b))
}
