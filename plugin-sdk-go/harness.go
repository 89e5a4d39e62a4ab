package weir

// Harness runs a policy in a plain `go test`, as strictly as the broker would. It hides the parts of a record that the
// policy does not read, and refuses facts that the broker would refuse.
type Harness struct {
	policy Policy
}

// NewHarness makes the policy from its config, as JSON.
func NewHarness(constructor Constructor, config string) (*Harness, error) {
	policy, err := constructor([]byte(config))
	if err != nil {
		return nil, err
	}
	return &Harness{policy}, nil
}

// Describe returns the record's facts. An error means that it would be unjudged.
func (harness *Harness) Describe(record Record) (Facts, error) {
	parts := partsOf(harness.policy)
	if parts&Key == 0 {
		record.Key = record.Key[:0]
	}
	if parts&Value == 0 {
		record.Value = record.Value[:0]
	}
	if parts&Headers == 0 {
		record.Headers = nil
	}
	return describe(harness.policy, &record)
}

// DeleteSegment says whether retention would pass over the segment.
func (harness *Harness) DeleteSegment(segment Segment) (bool, error) {
	return deleteSegment(harness.policy, &segment)
}
