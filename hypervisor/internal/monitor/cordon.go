package monitor

// SetCordons has entries show these cordons: a reason, which may be empty, by the UUID of a device
// or of its card. The monitor keeps the map.
func (m *Monitor) SetCordons(reasons map[string]string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.cordons = reasons
	m.markCordons()
}

// markCordons is for a caller that holds m.mu.
func (m *Monitor) markCordons() {
	for i := range m.entries {
		entry := &m.entries[i]
		if entry.CordonReason, entry.Cordoned = m.cordons[entry.UUID]; !entry.Cordoned {
			entry.CordonReason, entry.Cordoned = m.cordons[entry.CardUUID()]
		}
	}
}
