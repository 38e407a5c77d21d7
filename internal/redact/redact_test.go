package redact

import "testing"

func TestSecretsAreHiddenHoweverTheyAreSpelled(t *testing.T) {
	var secrets Secrets
	secrets.Add(`p&ss "word"`, "123456")
	got := string(secrets.JSON([]byte(`{"a":["p\u0026ss \"word\"!"],"pin":123456,"url":"?k=p%26ss+%22word%22","n":7}`)))
	if want := `{"a":["[hidden]!"],"n":7,"pin":"[hidden]","url":"?k=[hidden]"}`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
