package main

//go:generate sh -c "go run . actions --markdown > ../../docs/reference.md"
//go:generate sh -c "go run . schema > ../../docs/lastcall.schema.json"
