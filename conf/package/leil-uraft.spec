# Packs programs that are already built; build-rpm.sh sets the macros.
%global debug_package %{nil}
%global __os_install_post %{nil}
%global _build_id_links none
%global scriptlets %(grep -v '^\s*#' %{tree}/conf/package/scriptlets.sh)

Name:           leil-uraft
# Upstream has a package of the same name, whose version is higher.
Epoch:          1
Version:        %{release_version}
Release:        1
Summary:        Master election and failover for LeilFS metadata servers
License:        GPL-3.0-only
Group:          System Environment/Daemons
Packager:       %{maintainer}
Provides:       leilfs-uraft = %{epoch}:%{version}
Provides:       saunafs-uraft = %{epoch}:%{version}
Provides:       lizardfs-uraft = %{epoch}:%{version}
Obsoletes:      leilfs-uraft < %{epoch}:0
Obsoletes:      saunafs-uraft < %{epoch}:0
Obsoletes:      lizardfs-uraft < %{epoch}:0
Recommends:     (leilfs-master or leil-master or saunafs-master or lizardfs-master)
Requires:       /usr/bin/setpriv
Requires(pre):  /usr/sbin/useradd

%description
%(cat %{tree}/conf/package/description)

%prep

%build

%install
cd %{tree}
conf/package/install.sh %{programs} %{buildroot} /usr
mkdir -p %{buildroot}/etc/leil
install -m 644 CHANGELOG.md LICENSE %{buildroot}/usr/share/doc/leil-uraft

%pre
%{scriptlets}
create_user
retire_upstream

# After the scriptlets of a package that this one replaces, which may disable its units.
%posttrans
%{scriptlets}
take_over

%preun
%{scriptlets}
if [ "$1" = 0 ]; then
	stop_everything
	systemctl -q --no-reload disable leil-uraft.service leil-ha-master.service || true
fi

%files
%dir /etc/leil
/usr/sbin/*
/usr/lib/systemd/system/*
/usr/share/bash-completion/completions/*
/usr/share/zsh/site-functions/*
/usr/share/leil-uraft
%doc /usr/share/man/man?/*
%doc /usr/share/doc/leil-uraft

%changelog
* %{today} %{maintainer} - %{epoch}:%{version}-%{release}
- See CHANGELOG.md.
