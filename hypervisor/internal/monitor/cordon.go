package monitor

// SetCordons has entries show these cordons: a reason, which may be empty, by the UUID of a device
// or of its card. The monitor keeps the map.
func (m *Monitor) SetCordons(reasons map[string]string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.cordons = reasons
	m.markCordons()
}

// CordonAll has every entry show a cordon with this reason, whatever its own. An empty one ends that.
func (m *Monitor) CordonAll(reason string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.closed = reason
	m.markCordons()
}

// markCordons is for a caller that holds m.mu.
func (m *Monitor) markCordons() {
	for i := range m.entries {
		entry := &m.entries[i]
		if m.closed != "" {
			entry.CordonReason, entry.Cordoned = m.closed, true
		} else if entry.CordonReason, entry.Cordoned = m.cordons[entry.UUID]; !entry.Cordoned {
			entry.CordonReason, entry.Cordoned = m.cordons[entry.CardUUID()]
		}
	}
}
