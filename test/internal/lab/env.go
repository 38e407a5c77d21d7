package lab

import (
	"os"
	"path/filepath"
)

// Region is the AWS region of everything in the lab.
const Region = "us-east-1"

// CleanEnv returns the environment of every child. Next to nothing is
// inherited, credentials are dummies, and each cloud endpoint is a closed
// loopback port, so that a default cannot reach a real service.
func CleanEnv() ([]string, error) {
	closed, err := closedAddr()
	if err != nil {
		return nil, err
	}
	env := []string{
		"HOME=" + filepath.Join(os.TempDir(), "lastcall-no-home"),
		"AWS_ENDPOINT_URL=http://" + closed,
		"AWS_EC2_METADATA_SERVICE_ENDPOINT=http://" + closed,
		"AWS_REGION=" + Region,
		"AWS_ACCESS_KEY_ID=lab-access-key",
		"AWS_SECRET_ACCESS_KEY=lab-secret-key",
		"AWS_CONFIG_FILE=" + os.DevNull,
		"AWS_SHARED_CREDENTIALS_FILE=" + os.DevNull,
		"GCE_METADATA_HOST=" + closed,
		"LASTCALL_AZURE_METADATA_ENDPOINT=http://" + closed,
		// These catch any other endpoint; loopback is exempt.
		"HTTP_PROXY=http://" + closed,
		"HTTPS_PROXY=http://" + closed,
		"NO_PROXY=localhost," + loopback,
		"KUBECONFIG=" + os.DevNull,
	}
	for _, name := range []string{"PATH", "TMPDIR", "GOCOVERDIR", "GORACE"} {
		if value, ok := os.LookupEnv(name); ok {
			env = append(env, name+"="+value)
		}
	}
	return env, nil
}
