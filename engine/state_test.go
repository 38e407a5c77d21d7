package engine

import (
	"cmp"
	"fmt"
	"os"
	"regexp"
	"slices"
	"testing"
)

func TestArchitectureDrawsEveryTransition(t *testing.T) {
	page, err := os.ReadFile("../docs/architecture.md")
	if err != nil {
		t.Fatal(err)
	}
	var drawn, coded []string
	for _, arrow := range regexp.MustCompile(`(?m)^ +(\S+) --> (\w+): (.+)$`).FindAllStringSubmatch(string(page), -1) {
		for _, on := range regexp.MustCompile(`, `).Split(arrow[3], -1) {
			drawn = append(drawn, fmt.Sprintf("%s --> %s: %s", arrow[1], arrow[2], on))
		}
	}
	for on, rule := range transitions {
		for _, from := range rule.from {
			coded = append(coded, fmt.Sprintf("%s --> %s: %s", cmp.Or(from, "[*]"), rule.to, on))
		}
	}
	slices.Sort(drawn)
	if slices.Sort(coded); !slices.Equal(drawn, coded) {
		t.Errorf("the page draws\n%q\nand the code has\n%q", drawn, coded)
	}
}
