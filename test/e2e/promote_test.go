package e2e_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"os/exec"
	"strings"
	"testing"

	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/test/internal/rig"
)

// bestRegistry is the distribution project's where that is installed, and else the one in this process.
func bestRegistry(t *testing.T) string {
	if _, err := exec.LookPath("docker-registry"); err == nil {
		return rig.DockerRegistry(t)
	}
	return testkit.Registry(t, new(testkit.Repositories).Wrap)
}

func promote(t *testing.T, args ...string) testkit.Result {
	t.Helper()
	return review(t, append([]string{"promote"}, args...)...)
}

// hostAccepts asks the applier whether it would install an image under a policy.
func hostAccepts(t *testing.T, image, policy string, flags ...string) testkit.Result {
	t.Helper()
	return rig.NewHost(t).Pull("install", rig.Image{Image: image}, append(flags, "--dry-run", "--policy", policy)...)
}

func wantNoImage(t *testing.T, name string) {
	t.Helper()
	review(t, "inspect", name).Want(t, 2, "there is no image")
}

func TestPromoteToAnotherRegistry(t *testing.T) {
	t.Parallel()
	dev, prod := bestRegistry(t)+"/dev/web:1", bestRegistry(t)+"/prod/web"
	devKey, devPublic := keyPair(t)
	prodKey, prodPublic := keyPair(t)
	trustsDev, trustsProd := rig.File(t, rig.SignedPolicy(devPublic, "")), rig.File(t, rig.SignedPolicy(prodPublic, ""))
	pipeline, configs := multiPipeline(t, dev), rig.Folder(t, rig.FileConfig("50-a", "/etc/a", "a"))

	image := rig.Built(t, pipeline.Try(configs))
	promote(t, dev, prod+":1", "--policy", trustsDev, "--sign-key", prodKey).Want(t, 5, "no signature exists")
	rig.Built(t, pipeline.Try("--sign-key", devKey, configs))
	promote(t, dev, prod+":1", "--policy", trustsProd, "--sign-key", prodKey).Want(t, 5, "a key that the policy names")
	promote(t, dev, prod+":1", "--policy", trustsDev).Want(t, 5, fmt.Sprintf("signed as %q", dev), "give --sign-key")
	wantNoImage(t, prod+":1")

	for range 2 {
		if got := promote(t, dev, prod+":1", prod+":stable", "--policy", trustsDev, "--sign-key", prodKey).Want(t, 0); got.Stdout != prod+"@"+image.Digest+"\n" {
			t.Errorf("promote printed %q", got.Stdout)
		}
	}
	if count := len(signatures(t, rig.Image{Image: prod, Digest: image.Digest})); count != 3 {
		t.Errorf("%d signatures, want the source's and one for each tag", count)
	}
	hostAccepts(t, prod+":1", trustsProd, "--expect-digest", image.Digest).Want(t, 0)
	hostAccepts(t, prod+":stable", trustsProd).Want(t, 0)
	review(t, "inspect", "--policy", trustsProd, prod+"@"+image.Platforms[0].Digest, "/etc/a").Want(t, 0, "50-a")
	// The signatures that are there already hold, so going back to this image takes no key.
	bothKeys := rig.File(t, fmt.Sprintf(`{"default": [{"type": "sigstoreSigned", "keyPaths": [%q, %q]}]}`, devPublic, prodPublic))
	promote(t, dev, prod+":stable", "--policy", bothKeys).Want(t, 0)

	// With no rule for the destination, only the hosts know.
	promote(t, dev, prod+"-copy:1").Want(t, 0, "warning", "in a mirror", "remapIdentity", "--sign-key")
	matchRepository := rig.File(t, rig.SignedPolicy(devPublic, `{"type": "matchRepository"}`))
	if got := hostAccepts(t, prod+"-copy:1", matchRepository).Want(t, 5, "another repository", "hostlayer promote"); strings.Contains(got.Stderr, "matchRepository") {
		t.Errorf("the advice names a setting that is there: %s", got.Stderr)
	}
	hostAccepts(t, prod+"-copy:1", rig.File(t, rig.SignedPolicy(devPublic, rig.ExactRepository(strings.TrimSuffix(dev, ":1"))))).Want(t, 0)
	hostAccepts(t, prod+"-copy:1", rig.File(t, rig.SignedPolicy(devPublic, rig.ExactRepository(prod)))).Want(t, 5, "names another image")
}

func TestPromoteBetweenRingsAndOverAStick(t *testing.T) {
	t.Parallel()
	repository, dir := bestRegistry(t)+"/web", t.TempDir()
	key, public := keyPair(t)
	image := rig.Built(t, multiPipeline(t, repository+":canary").Try("--sign-key", key, rig.Folder(t, rig.FileConfig("50-a", "/etc/a", "a"))))
	byTag, byRepository := rig.File(t, rig.SignedPolicy(public, "")), rig.File(t, rig.SignedPolicy(public, rig.ExactRepository(repository)))

	promote(t, repository+":canary", repository+":stable", "--policy", byTag).Want(t, 5, "--sign-key")
	promote(t, repository+":canary", repository+":stable", "--policy", byRepository).Want(t, 0, image.Digest)
	hostAccepts(t, repository+":stable", byRepository).Want(t, 0)
	hostAccepts(t, repository+":stable", byTag).Want(t, 5, "another tag", "matchRepository")

	inside := bestRegistry(t) + "/web:stable"
	promote(t, image.Image, "dir:"+dir+"/stick", "--sign-key", key, "--sign-identity", inside).Want(t, 0)
	promote(t, "dir:"+dir+"/stick", inside, "--policy", byRepository).Want(t, 0, image.Digest)
	hostAccepts(t, inside, byTag).Want(t, 0)
	review(t, "inspect", "--policy", byRepository, "--platform", "linux/riscv64", inside).Want(t, 0)

	from := image.Image
	for _, to := range []string{"oci:" + dir + "/layout:a", "oci-archive:" + dir + "/a.tar", repository + "-back:1"} {
		got := rig.Decode[rig.Image](t, promote(t, from, to, "--json").Want(t, 0).Stdout)
		if from = got.Image; got.Digest != image.Digest {
			t.Errorf("%s has %s, want %s", to, got.Digest, image.Digest)
		}
	}
	promote(t, image.Image, "oci:"+dir+"/layout:b").Want(t, 0, "cannot hold the image's signatures")
	promote(t, image.Image, "oci:"+dir+"/full", "--min-free", "1PiB").Want(t, 4, "--min-free")
	promote(t, image.Image, image.Image).Want(t, 2, "give a tag")
	promote(t, repository+":absent", repository+":stable").Want(t, 2, "there is no image")
}

func TestPromoteHoldsTheKeyToTheDestinationsRule(t *testing.T) {
	t.Parallel()
	host := bestRegistry(t)
	dev, prod := host+"/dev/web:1", host+"/prod/web:1"
	devKey, devPublic := keyPair(t)
	prodKey, prodPublic := keyPair(t)
	rig.Built(t, rig.PipelineOn(t, rig.SmallBase(t), dev).Light().Try("--sign-key", devKey, rig.Folder(t, rig.FileConfig("50-a", "/etc/a", "a"))))
	signed := func(kind, public string) string { return fmt.Sprintf(`{"type": %s, "keyPath": %q}`, kind, public) }
	policy := func(forProd string) string {
		return rig.File(t, fmt.Sprintf(`{"default": [%s], "transports": {"docker": {%q: [%s]}}}`, signed(`"sigstoreSigned"`, devPublic), host+"/prod", forProd))
	}

	rings := policy(signed(`"sigstoreSigned"`, prodPublic))
	promote(t, dev, prod, "--policy", rings, "--sign-key", devKey).Want(t, 5, "does not trust the signing key", "nothing was written")
	wantNoImage(t, prod)
	if got := promote(t, dev, prod, "--policy", rings, "--sign-key", prodKey).Want(t, 0); strings.Contains(got.Stderr, "policy") {
		t.Errorf("the right key draws %s", got.Stderr)
	}
	promote(t, dev, host+"/other:1", "--policy", rings, "--sign-key", prodKey).Want(t, 0, "warning", "does not trust the signing key")
	promote(t, dev, prod, "--policy", policy(signed(`"signedBy", "keyType": "GPGKeys"`, prodPublic)), "--sign-key", prodKey).Want(t, 0, "warning", "GPG signature")
	promote(t, dev, prod, "--policy", rig.File(t, `{"default": [{"type": "insecureAcceptAnything"}]}`), "--sign-key", prodKey).Want(t, 0, "accepted unchecked")
}

func TestPromoteRefusesAnIndexOfWhichOnlyOneImageIsSigned(t *testing.T) {
	t.Parallel()
	repository := bestRegistry(t) + "/web"
	key, public := keyPair(t)
	policy := rig.File(t, rig.SignedPolicy(public, rig.ExactRepository(repository)))
	image := rig.Built(t, multiPipeline(t, repository+":1").Try(rig.Folder(t, rig.FileConfig("50-a", "/etc/a", "a"))))
	for i, want := range []int{5, 0} {
		promote(t, repository+"@"+image.Platforms[1-i].Digest, repository+":one", "--sign-key", key).Want(t, 0)
		promote(t, repository+":1", repository+":2", "--policy", policy, "--sign-key", key).Want(t, want)
	}
}

func TestPromoteRefusesABareWord(t *testing.T) {
	t.Parallel()
	promote(t, "oci:"+t.TempDir()+"/absent:1", "prod").Want(t, 2, `"prod" names no registry`)
}

func TestBuildToSeveralPlaces(t *testing.T) {
	t.Parallel()
	repository, dir := bestRegistry(t)+"/web", t.TempDir()
	key, public := keyPair(t)
	pipeline, configs := rig.PipelineOn(t, rig.SmallBase(t), "").Light(), rig.Folder(t, rig.FileConfig("50-a", "/etc/a", "a"))
	to := func(names ...string) (args []string) {
		for _, name := range names {
			args = append(args, "--to", name)
		}
		return append(args, configs)
	}

	remote := []string{repository + ":v1", repository + ":latest", repository + "-mirror:v1"}
	built := rig.Decode[struct{ Images []string }](t, pipeline.Try(append(to(remote...), "--sign-key", key)...).Want(t, 0).Stdout)
	if len(built.Images) != 2 {
		t.Errorf("the images are %q, want one for each repository", built.Images)
	}
	for _, name := range remote {
		hostAccepts(t, name, rig.File(t, rig.SignedPolicy(public, ""))).Want(t, 0)
	}
	local := []string{"oci:" + dir + "/a:1", "oci:" + dir + "/a:2", "oci-archive:" + dir + "/a.tar:1", "oci-archive:" + dir + "/a.tar:2", "dir:" + dir + "/b"}
	image := rig.Built(t, pipeline.Try(to(local...)...))
	for _, name := range local {
		review(t, "inspect", "--json", name).Want(t, 0, image.Digest)
	}

	readOnly := testkit.Registry(t, func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Method == http.MethodPost {
				http.Error(w, "read only", http.StatusForbidden)
				return
			}
			next.ServeHTTP(w, r)
		})
	})
	pipeline.Try(to(repository+":v2", "oci:"+dir+"/c", readOnly+"/web:v2")...).Want(t, 1, "write "+readOnly)
	pipeline.Try(to(repository+":v2", "Not A Name")...).Want(t, 2, "not an image reference")
	wantNoImage(t, repository+":v2")
	wantNoImage(t, "oci:"+dir+"/c")
}

func TestARepeatedFlagLosesNoValue(t *testing.T) {
	t.Parallel()
	configs := rig.Folder(t, rig.FileConfig("50-a", "/etc/a", "a"))
	for _, args := range [][]string{
		{rig.Builder(t), "lint", configs, "--pool", "a", "--pool=b"},
		{rig.Builder(t), "lint", configs, "--strict", "--strict=false"},
		{rig.Builder(t), "promote", "oci:a", "oci:b", "--sign-key", "a secret", "--sign-key", "another secret"},
		{rig.Applier(t), "--sysroot", t.TempDir(), "status", "--sysroot", t.TempDir()},
	} {
		if got := testkit.Run(t, args[0], args[1:]...).Want(t, 2, "is given twice"); strings.Contains(got.Stderr, "secret") {
			t.Errorf("the message repeats a value: %s", got.Stderr)
		}
	}
	testkit.Run(t, rig.Builder(t), "lint", "--pool", "worker", "--pool=worker", "--json", "--json", configs).Want(t, 0)
}

func TestLabelsAndRevisionsChangeNothingOnAHost(t *testing.T) {
	t.Parallel()
	pipeline, configs := rig.PipelineOn(t, rig.SmallBase(t), bestRegistry(t)+"/web:1").Light(), rig.Folder(t, rig.FileConfig("50-a", "/etc/a", "a"))
	plain := rig.Built(t, pipeline.Try(configs))
	labelled := rig.Built(t, pipeline.Try("--label", "team=os, and=more", "--label", "empty=", "--revision", "abc", configs))
	host, _, _ := strings.Cut(pipeline.To, "/")
	response, err := http.Get("http://" + host + "/v2/web/blobs/" + rig.Manifest(t, labelled).Config.Digest.String())
	testkit.Must(t, err)
	var config v1.Image
	testkit.Must(t, errors.Join(json.NewDecoder(response.Body).Decode(&config), response.Body.Close()))
	if want := map[string]string{"team": "os, and=more", "empty": ""}; !maps.Equal(config.Config.Labels, want) {
		t.Errorf("the labels are %q, want %q", config.Config.Labels, want)
	}
	review(t, "diff", "--exit-code", plain.Image, labelled.Image).Want(t, 0, "no changes\naction: none\ndownload: 0 B")
	if again := rig.Built(t, pipeline.Try("--base", labelled.Image, configs)); again.Digest != plain.Digest {
		t.Errorf("a build on the labelled image is %s, want %s", again.Digest, plain.Digest)
	}
	pipeline.Try("--label", "team", configs).Want(t, 2, "KEY=VALUE")
	pipeline.Try("--label", "a=1", "--label", "a=2", configs).Want(t, 2, "give one")
	pipeline.Try("--label", "ostree.bootable=true", configs).Want(t, 2, "set it in the base")
}
