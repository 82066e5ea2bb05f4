package e2e_test

import (
	"testing"
)

func TestOstreeToolsThatAreTooOld(t *testing.T) {
	t.Parallel()
	pipeline := bootcPipeline(t)
	one, two := pipeline.Build(appConfig("1")), pipeline.Build(appConfig("2"))
	for old, needed := range map[string]string{"bootc 0.1.9": "bootc 1.1.0", "rpm-ostree 2022.19": "rpm-ostree 2023.3"} {
		h := newOstreeHost(t, one.Image, old)
		h.Apply(two, "--force").Want(t, 2, "has "+old, "needs "+needed)
		h.Run("upgrade", "--tls-verify=false", pipeline.To).Want(t, 2, "has "+old)
		h.Run("status").Want(t, 0, "CannotUpdate", "has "+old)
		h.Run("health").Want(t, 0)
		h.WantChanges()
	}
	h := newOstreeHost(t, one.Image, "bootc 0.1.9", "rpm-ostree 2024.3")
	h.Apply(two).Want(t, 0)
	h.WantChanges("rpm-ostree rebase --experimental ostree-unverified-image:docker://" + two.Image)
}

// The bootc of EL 10.0 names no stateroot, and has lost the flag for an ostree remote.
func TestOstreeWithBootcOfEL10(t *testing.T) {
	t.Parallel()
	pipeline := bootcPipeline(t)
	h := newOstreeHost(t, pipeline.Build(appConfig("1")).Image, "bootc 1.1.6", "rpm-ostree 2025.5")
	two, three := pipeline.Build(appConfig("2")), pipeline.Build(appConfig("3"))
	h.Update(two)
	h.WantChanges("bootc switch --transport registry " + two.Image)
	h.Set(func() { h.booted.signature = remoteSignature + "fedora" })
	h.Update(three)
	h.WantChanges("rpm-ostree rebase --experimental ostree-remote-image:fedora:docker://" + three.Image)
}
