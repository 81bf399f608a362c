"""kbs and the real ansible-inventory read generated inventories alike. No host is contacted."""

import json
import os
import random
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

KBS = os.environ.get("KBS", Path(__file__).resolve().parents[2] / "target/debug/kbs")
ROLES = ["kube_control_plane", "kube_node"]
OTHERS = ["a_rack", "gpu", "k8s_cluster", "ubuntu", "Zone"]


class Inventory:
    def __init__(self, seed):
        self.chance = chance = random.Random(seed)
        hosts = [f"n{number}" for number in range(1, chance.randint(3, 8))]
        names = chance.sample(ROLES + OTHERS, len(ROLES + OTHERS))
        self.groups = {"all": {"hosts": {}, "children": [], "vars": self.variables()}}
        for at, name in enumerate(names):
            members = chance.sample(hosts, chance.randint(name in ROLES, 2))
            self.groups[name] = {
                "hosts": {host + chance.choice(["", "", ":2020"]): self.variables(host) for host in members},
                "children": [child for child in names[at + 1 :] if chance.random() < 0.25],
                "vars": self.variables() | ({"ansible_group_priority": chance.randint(0, 3)} if chance.random() < 0.2 else {}),
            }
        self.groups["kube_node"]["hosts"]["r[08:10]"] = self.variables()
        self.beside = {f"group_vars/{name}": self.variables() for name in self.groups if chance.random() < 0.3}
        self.beside |= {f"host_vars/{host}": self.variables(host) for host in hosts if chance.random() < 0.3}

    def variables(self, host=None):
        chance = self.chance
        offered = {"ansible_user": f"user{chance.randint(1, 99)}", "ansible_port": chance.randint(2200, 2299)}
        if host:
            offered |= {"ansible_host": f"192.0.2.{host[1:]}{chance.randint(0, 9)}", "ip": f"198.51.100.{host[1:]}"}
        return {name: value for name, value in offered.items() if chance.random() < 0.4}

    def ini(self):
        lines = []
        for name, group in self.groups.items():
            lines.append(f"[{name}]  # hosts")
            lines += [" ".join([host, *(f"{key}={value!r}" for key, value in own.items()), "# a"]) for host, own in group["hosts"].items()]
            lines += [f"[{name}:children]", *group["children"], "; a comment", f"[{name}:vars]"]
            forms = ["{0}={1}", "{0} = {1!r}", "{0}={1!r}  # why"]
            lines += [self.chance.choice(forms).format(key, value) for key, value in group["vars"].items()]
        return "\n".join(lines)

    def yaml(self):
        def spelt(group):
            alone = len(group["hosts"]) == 1 and not any(group["hosts"].values())
            return group | {"children": dict.fromkeys(group["children"]), "hosts": next(iter(group["hosts"])) if alone else group["hosts"]}

        return yaml.safe_dump({name: spelt(group) for name, group in self.groups.items()}, sort_keys=False)

    def write(self, folder):
        for name, variables in self.beside.items():
            path = folder / (name + self.chance.choice(["", ".yml", ".json", "/main.yaml"]))
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps(variables))
        name, text = self.chance.choice([("hosts.ini", self.ini), ("hosts.yaml", self.yaml)])
        (folder / name).write_text(text())
        return folder / name


def run(*command, stdin=""):
    done = subprocess.run(command, input=stdin, capture_output=True, text=True, check=False, env=os.environ | {"LC_ALL": "C.UTF-8"})
    assert done.returncode == 0, done.stderr
    return done.stdout


def as_ansible_reads(path):
    listed = json.loads(run(Path(sys.executable).with_name("ansible-inventory"), "-i", path, "--list"))

    def members(name):
        group = listed.get(name, {})
        return set(group.get("hosts", [])).union(*map(members, group.get("children", [])))

    roles = dict.fromkeys(members("kube_node"), "worker") | dict.fromkeys(members("kube_control_plane"), "master")
    variables = {name: listed["_meta"]["hostvars"].get(name, {}) for name in roles}
    return {
        name: (roles[name], own.get("ansible_host", name), own.get("ip"), own.get("ansible_user"), own.get("ansible_port"))
        for name, own in variables.items()
    }


@pytest.mark.parametrize("seed", range(int(os.environ.get("SEEDS", "30"))))
def test_hosts_roles_addresses_users_and_ports_agree(seed, tmp_path):
    path = Inventory(seed).write(tmp_path)
    hosts = json.loads(run(KBS, "validate", "-o", "json", "-", stdin=run(KBS, "new", "--from-ansible", path)))["hosts"]
    read = {one["nodename"] or one["host"]: (one["role"], one["host"], one["address"], one["user"], one["port"]) for one in hosts}
    assert read == as_ansible_reads(path)
