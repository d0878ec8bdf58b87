#!/usr/bin/env bash
# Runs a door as onion services on a private Tor network, wholly on 127.0.0.1. Opt-in, as it takes
# a minute or two. Without tor and tor-gencert on PATH it needs apt, to unpack Debian's.
set -euo pipefail

binary=$(realpath -e "${1:?usage: gate-over-tor.sh VEILMATCH_BINARY}")
scratch=$(mktemp -d)
cd "$scratch"

finish() {
    local status=$?
    # SIGKILL, so that the wait is bounded. Nothing here has state worth saving.
    { kill -KILL $(jobs -p) || true; wait; } 2>/dev/null
    ((status == 0)) || tail -n 8 ./*.log events >&2 || true
    rm -rf "$scratch"
    exit "$status"
}
trap finish EXIT
trap 'exit 1' HUP INT TERM

fail() { echo "FAILED: $*" >&2; exit 1; }

# await SECONDS WHAT COMMAND...
await() {
    local deadline=$((SECONDS + $1)) what=$2
    until "${@:3}"; do
        ((SECONDS < deadline)) || fail "timed out waiting for $what"
        sleep 0.1
    done
}

# A copy, so that a rebuild cannot swap the binary between roles.
cp "$binary" veilmatch

if ! hash tor tor-gencert 2>/dev/null; then
    # Installing the package would start a daemon on the public network.
    libraries=$(apt-cache depends tor | awk '$1 == "Depends:" && $2 ~ /^lib/ { print $2 }')
    for package in tor $libraries; do
        [[ $package != tor && $(dpkg-query -Wf '${Status}' "$package" 2>&1) == *"ok installed"* ]] && continue
        timeout 120 apt-get download "$package" &>>apt.log
        dpkg -x "$package"_*.deb debian
    done
    export PATH=$scratch/debian/usr/bin:$PATH
    LD_LIBRARY_PATH=$(printf '%s:' "$scratch"/debian/{,usr/}lib/*-linux-*)${LD_LIBRARY_PATH:-}
    export LD_LIBRARY_PATH=${LD_LIBRARY_PATH%:}
fi

# Sixteen free ports, below those of the other tests and those that the system hands out.
pick_ports() {
    base=$((10240 + RANDOM % 512 * 16))
    ! grep -qs ":$(printf %03X $((base / 16)))[0-9A-F] " /proc/net/tcp{,6}
}
await 10 "free ports" pick_ports
roles=(dealer verifier agent) # In the order of the ports that `gate init` gives them.
socks=127.0.0.1:$((base + 3)) dir_base=$((base + 4)) or_base=$((base + 7))

# Every tor reads this in place of the system's defaults. Its DirAuthority lines replace the public ones.
cat >network.torrc <<END
TestingTorNetwork 1
UseDefaultFallbackDirs 0
SocksPort 0
SafeLogging 0
END

for n in {0..5}; do
    cat >"relay$n.torrc" <<END
Nickname relay$n
Address 127.0.0.1
AddressDisableIPv6 1
ORPort 127.0.0.1:$((or_base + n)) IPv4Only
AssumeReachable 1
ExitRelay 0
ServerDNSDetectHijacking 0
END
done

for n in {0..2}; do
    mkdir -m 700 "relay$n" "relay$n/keys"
    (cd "relay$n/keys" && timeout 60 tor-gencert --create-identity-key --passphrase-fd 0 <<<"") &>>keys.log
    timeout 60 tor --defaults-torrc /dev/null -f "relay$n.torrc" --DataDirectory "relay$n" \
        --list-fingerprint &>>keys.log
    identity=$(awk '$1 == "fingerprint" { print $2 }' "relay$n/keys/authority_certificate")
    echo "DirAuthority relay$n orport=$((or_base + n)) v3ident=$identity 127.0.0.1:$((dir_base + n))" \
        "$(cut -d ' ' -f 2 "relay$n/fingerprint")" >>network.torrc
    # Quick votes, and flags that relays would otherwise take days to earn.
    cat >>"relay$n.torrc" <<END
AuthoritativeDirectory 1
V3AuthoritativeDirectory 1
ContactInfo none
DirPort 127.0.0.1:$((dir_base + n))
TestingV3AuthInitialVotingInterval 20
TestingV3AuthInitialVoteDelay 4
TestingV3AuthInitialDistDelay 4
V3AuthVotingInterval 20
V3AuthVoteDelay 4
V3AuthDistDelay 4
TestingDirAuthVoteGuard *
TestingDirAuthVoteHSDir *
END
done

echo "SocksPort $socks" >client.torrc
echo "Log [rend]info notice stdout" >onions.torrc
for n in "${!roles[@]}"; do
    echo "HiddenServiceDir $scratch/${roles[n]}-onion"
    echo "HiddenServicePort $((base + n)) 127.0.0.1:$((base + n))"
done >>onions.torrc

for node in relay{0..5} client onions; do
    # An owned tor exits by itself should this script be killed outright.
    tor --defaults-torrc network.torrc -f "$node.torrc" --DataDirectory "$node" \
        --__OwningControllerProcess $$ &>"$node.log" &
done
for node in client onions; do
    await 180 "tor ($node) to bootstrap" grep -qs "Bootstrapped 100%" "$node.log"
done

./veilmatch synth face --people 3 -o gallery.npy &>>setup.log
./veilmatch synth face --people 2 --first 2 --occasion 1 -o probes.npy &>>setup.log
./veilmatch gate init . --local --base-port "$base" \
    --gallery gallery.npy --metric cosine --threshold 0.6 &>>setup.log
for n in "${!roles[@]}"; do
    onion=$(<"${roles[n]}-onion/hostname")
    sed -i "s/127.0.0.1:$((base + n))/$onion:$((base + n))/" door.toml
    await 120 "the ${roles[n]}'s descriptor" grep -q "${onion%.onion} .*initiated upload" onions.log
done
[[ $(grep -c '^address = ".*\.onion:' door.toml) == 3 ]] || fail "a role would be reached without Tor"
for role in "${roles[@]}" sensor; do
    echo "socks = \"$socks\"" >>"$role.toml"
done

for role in "${roles[@]}"; do
    ./veilmatch gate serve --config "$role.toml" >>events 2>"$role.log" &
    await 30 "the $role to listen" grep -qs listening "$role.log"
done
echo "The network and the door were up after $SECONDS s"

# In the background, as bash holds a trap until a foreground command ends.
TIMEFORMAT="gate probe took %1R s for two probes"
./veilmatch gate probe --config sensor.toml probes.npy &>probe.log &
probe=$!
probe_ended() { ! kill -0 "$probe" 2>/dev/null; }
time await 300 "gate probe" probe_ended
wait "$probe" || fail "gate probe exited with $?"

# The gallery has people 0 to 2, and the probes are of 2 and 3. An abort also says "match":false.
cat events
[[ $(grep -v '"aborted":true' events | grep -o '"match":[a-z]*' | paste -sd ' ') == '"match":true "match":false' ]] ||
    fail "expected a match and then none"
echo PASSED
