//! Why a claim is not bound.

use super::matching::{BETA_CLASS, class_of, misfit};
use super::{Objects, annotation, full_name, items, name, text};
use crate::model::{Finding, some_of};
use k8s_openapi::jiff::Timestamp;
use serde_json::Value;

const ALPHA_CLASS: &str = "volume.alpha.kubernetes.io/storage-class";
const NO_PROVISIONER: &str = "kubernetes.io/no-provisioner";
/// For so many seconds, a claim with nothing wrong is taken to be on its way.
const GRACE: i64 = 120;

/// Built-in provisioners that Kubernetes now hands to a CSI driver.
const MIGRATED: [(&str, &str); 7] = [
    ("kubernetes.io/aws-ebs", "ebs.csi.aws.com"),
    ("kubernetes.io/azure-disk", "disk.csi.azure.com"),
    ("kubernetes.io/azure-file", "file.csi.azure.com"),
    ("kubernetes.io/cinder", "cinder.csi.openstack.org"),
    ("kubernetes.io/gce-pd", "pd.csi.storage.gke.io"),
    ("kubernetes.io/portworx-volume", "pxd.portworx.com"),
    ("kubernetes.io/vsphere-volume", "csi.vsphere.vmware.com"),
];
/// Those that are gone or never were, with the minor release that lacks them and what to use.
const REMOVED: [(&str, u32, &str); 4] = [
    ("kubernetes.io/rbd", 31, "the CSI driver rbd.csi.ceph.com"),
    ("kubernetes.io/cephfs", 0, "the CSI driver cephfs.csi.ceph.com"),
    ("kubernetes.io/glusterfs", 26, "a CSI driver for Gluster, such as Kadalu"),
    ("kubernetes.io/nfs", 0, "the CSI driver nfs.csi.k8s.io"),
];

pub fn findings(objects: &Objects, now: i64) -> Vec<Finding> {
    let users = objects.pods_by_claim();
    let mut found = Vec::new();
    for object in &objects.claims {
        let label = full_name(object);
        let pods = users.get(&label).map_or(&[][..], Vec::as_slice);
        let claim = Claim { objects, object, pods, label, now };
        match text(&object["status"]["phase"]) {
            "Pending" => {
                let cause = claim.cause();
                found.extend(claim.old_annotation(cause.is_some()));
                found.extend(cause);
            }
            "Lost" => found.push(Finding::error(
                "ClaimVolume",
                format!("claim {} has lost its volume {}", claim.label, text(&object["spec"]["volumeName"])),
                "create that PersistentVolume again, or delete the claim",
            )),
            _ => {}
        }
    }
    found
}

struct Claim<'a> {
    objects: &'a Objects,
    object: &'a Value,
    pods: &'a [&'a Value],
    label: String,
    now: i64,
}

impl Claim<'_> {
    fn pending(&self, check: &'static str, why: &str, fix: impl Into<String>) -> Option<Finding> {
        Some(Finding::error(check, format!("claim {} is Pending: {why}", self.label), fix))
    }

    fn cause(&self) -> Option<Finding> {
        if let Some(wanted) = self.object["spec"]["volumeName"].as_str() {
            return self.named_volume(wanted);
        }
        let wanted = class_of(self.object);
        let class = self.objects.classes.iter().find(|class| Some(name(class)) == wanted);
        let waits = class.is_some_and(|class| class["volumeBindingMode"] == "WaitForFirstConsumer");
        if waits && self.pods.is_empty() {
            return None;
        }
        let is_peer = |volume: &&Value| class_of(volume).unwrap_or("") == wanted.unwrap_or("");
        let mut peers: Vec<_> = self.objects.volumes.iter().filter(is_peer).collect();
        // Free volumes explain more than taken ones.
        peers.sort_by_key(|volume| volume["spec"]["claimRef"].is_object());
        let Some(misfits) = peers.iter().map(|volume| misfit(self.object, volume)).collect::<Option<Vec<_>>>() else {
            return self.stalled(waits);
        };
        let others = match misfits.is_empty() {
            true => String::new(),
            false => format!(" ({})", some_of(&misfits)),
        };
        let no_volume = |why: &str| {
            let fix = "add a PersistentVolume that fits, as with `storage.local`, or change the claim";
            self.pending("ClaimVolume", &format!("{why}no volume fits it{others}"), fix)
        };
        match (wanted, class) {
            (None, _) => self.pending(
                "ClaimDefault",
                &format!("it names no class, there is no default StorageClass, and no volume fits it{others}"),
                "set `default_storage_class` and run `kbs up`, or give the claim a storageClassName",
            ),
            (Some(""), _) => no_volume("its class is \"\", which turns provisioning off, and "),
            (Some(wanted), None) => self.pending(
                "ClaimClass",
                &format!("the StorageClass {wanted} does not exist, and no volume fits it{others}"),
                "create that class, or use one that `kubectl get storageclass` lists",
            ),
            (Some(wanted), Some(class)) if class["provisioner"] == NO_PROVISIONER => {
                no_volume(&format!("the class {wanted} has no provisioner, and "))
            }
            (_, Some(class)) => self.provisioner(class, waits),
        }
    }

    fn named_volume(&self, wanted: &str) -> Option<Finding> {
        let fix = "create or fix that PersistentVolume, or take volumeName out of the claim";
        let Some(volume) = self.objects.volumes.iter().find(|volume| name(volume) == wanted) else {
            return self.pending("ClaimVolume", &format!("the volume {wanted} that it names does not exist"), fix);
        };
        match misfit(self.object, volume) {
            Some(why) => self.pending("ClaimVolume", &format!("the volume {why}"), fix),
            None => self.stalled(false),
        }
    }

    fn provisioner(&self, class: &Value, waits: bool) -> Option<Finding> {
        let (written, class) = (text(&class["provisioner"]), name(class));
        let subject = format!("the provisioner {written} of the class {class}");
        let minor = self.objects.version.minor;
        if let Some((_, _, successor)) = REMOVED.iter().find(|(old, since, _)| *old == written && minor >= *since) {
            let why = format!("{subject} is not part of Kubernetes 1.{minor}; {successor} replaces it");
            return self.pending("ClaimProvisioner", &why, format!("install {successor}, and use a class of its own"));
        }
        if let Some(said) = self.objects.warning(self.object, &["ProvisioningFailed"]) {
            return self.pending("ClaimProvisioner", &format!("{subject} failed: {said}"), "fix what it names");
        }
        let driver = MIGRATED.iter().find(|(old, _)| *old == written).map_or(written, |(_, driver)| driver);
        let registers = |object: &Value| {
            name(object) == driver || items(&object["spec"]["drivers"]).any(|own| own["name"] == driver)
        };
        let has_worked = |volume: &Value| annotation(volume, "pv.kubernetes.io/provisioned-by") == Some(driver);
        if !self.objects.drivers.iter().any(registers) && !self.objects.volumes.iter().any(has_worked) {
            let why = match driver == written {
                true => format!("{subject} is not installed, or has never made a volume"),
                false => format!("{subject} needs the CSI driver {driver}, which is not installed"),
            };
            return self.pending("ClaimProvisioner", &why, format!("install {driver}, or check its pods"));
        }
        if self.object["spec"]["selector"].is_object() {
            let why = "no volume fits its selector, and provisioners do not serve a claim that has one";
            return self.pending("ClaimVolume", why, "take the selector out, or add a volume that matches it");
        }
        if waits && annotation(self.object, "volume.kubernetes.io/selected-node").is_none() {
            return self.stalled(true);
        }
        let why = format!("{subject} has not made its volume");
        self.pending("ClaimProvisioner", &why, format!("read the log of {driver}'s controller"))
            .filter(|_| self.is_late())
    }

    /// A volume is to be had, so the pod or the control plane is what holds the claim up.
    fn stalled(&self, waits: bool) -> Option<Finding> {
        let pods = || self.pods.iter().filter(|_| waits);
        if let Some(pod) = pods().find(|pod| pod["spec"]["nodeName"].is_string()) {
            let why = format!("pod {} sets nodeName, which skips the scheduler that binds the claim", full_name(pod));
            return self.pending("ClaimPod", &why, "use a nodeSelector in place of nodeName");
        }
        let refusal = |pod: &&Value| {
            let condition = items(&pod["status"]["conditions"]).find(|found| found["reason"] == "Unschedulable")?;
            Some(format!("pod {} cannot be scheduled: {}", full_name(pod), text(&condition["message"])))
        };
        if let Some(why) = pods().find_map(refusal) {
            return self.pending("ClaimPod", &why, "let the pod run on a node that can have the volume");
        }
        let fix = "check kube-controller-manager and kube-scheduler";
        self.pending("ClaimVolume", "a volume can be had, but was not bound", fix).filter(|_| self.is_late())
    }

    /// Counted from the claim or its newest pod, whichever came last.
    fn is_late(&self) -> bool {
        let created = |object: &Value| text(&object["metadata"]["creationTimestamp"]).parse::<Timestamp>().ok();
        let newest = self.pods.iter().copied().chain([self.object]).filter_map(created).max();
        newest.is_none_or(|created| self.now - created.as_second() > GRACE)
    }

    fn old_annotation(&self, stuck: bool) -> Option<Finding> {
        let effects =
            [(ALPHA_CLASS, "Kubernetes ignores"), (BETA_CLASS, "is deprecated and overrides storageClassName")];
        let (key, effect, class) =
            effects.into_iter().find_map(|(key, effect)| Some((key, effect, annotation(self.object, key)?)))?;
        let message =
            format!("claim {} asks for the class {class} with the annotation {key}, which {effect}", self.label);
        let fix = "create the claim again with spec.storageClassName, and without the annotation";
        Some(Finding::error_if(stuck, "ClaimAnnotation", message, fix))
    }
}
