package weir

import (
	"strings"
	"testing"
	"time"
)

type headersOnly func(*Record) Facts

func (policy headersOnly) Describe(record *Record) (Facts, error) { return policy(record), nil }
func (headersOnly) Reads() Parts                                  { return Headers }

func harnessOf(t *testing.T, policy headersOnly) *Harness {
	harness, err := NewHarness(func([]byte) (Policy, error) { return policy, nil }, "{}")
	if err != nil {
		t.Fatal(err)
	}
	return harness
}

func TestAPartThatIsNotReadIsEmptyUnlessItIsNull(t *testing.T) {
	harness := harnessOf(t, func(record *Record) Facts {
		return Facts{Key: record.Key, Timeline: record.Value, Subject: record.Header("who")}
	})
	facts, err := harness.Describe(Record{Key: []byte("k"), Headers: []Header{{"who", []byte("a")}, {"who", []byte("b")}}})
	if err != nil || facts.Key == nil || len(facts.Key) > 0 || facts.Timeline != nil || string(facts.Subject) != "b" {
		t.Fatal(facts, err)
	}
}

func TestFactsThatTheBrokerWouldRefuseAndPanicsAreErrors(t *testing.T) {
	zero, two := int64(0), int64(2)
	for cause, policy := range map[string]headersOnly{
		"1 or more":       func(*Record) Facts { return Facts{KeepVersions: &zero} },
		"CrossCheck":      func(*Record) Facts { return Facts{KeepVersions: &two, CrossCheck: &two} },
		"needs a Subject": func(*Record) Facts { return Facts{ErasesSubject: true} },
		"NoKey":           func(*Record) Facts { return Facts{NoKey: true, Key: []byte{}} },
		"panicked: oh":    func(*Record) Facts { panic("oh") },
	} {
		if _, err := harnessOf(t, policy).Describe(Record{}); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("expected %q, and got %v", cause, err)
		}
	}
}

func TestATimeAfterForeverIsForever(t *testing.T) {
	if *millis(Forever.Add(time.Hour)) != Forever.UnixMilli() || millis(time.Time{}) != nil {
		t.Fail()
	}
}
