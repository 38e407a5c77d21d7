// Command cmd is the misbehaving plugin of the end-to-end tests.
package main

import "github.com/lastcall-dev/lastcall/plugins/internal/testplugin"

func main() { testplugin.Main() }
