# Packs programs that are already built; build-rpm.sh sets the macros.
%global debug_package %{nil}
%global __os_install_post %{nil}
%global _build_id_links none
%global scriptlets %(grep -v '^\s*#' %{tree}/conf/package/scriptlets.sh)

Name:           leil-uraft
Version:        %{release_version}
Release:        1
Summary:        Leader election and failover for LeilFS metadata servers
License:        GPL-3.0-only
Group:          System Environment/Daemons
Packager:       %{maintainer}
Provides:       leilfs-uraft = 5.99
Provides:       saunafs-uraft = 5.99
Obsoletes:      leilfs-uraft < 5.99
Obsoletes:      saunafs-uraft < 5.99
Requires(pre):  /usr/sbin/useradd

%description
%(cat %{tree}/conf/package/description)

%prep

%build

%install
cd %{tree}
conf/package/install.sh %{programs} %{buildroot} /usr
install -m 644 CHANGELOG.md LICENSE %{buildroot}/usr/share/doc/leil-uraft

%pre
%{scriptlets}
create_user
if [ "$1" = 1 ]; then retire_upstream; fi

%post
%{scriptlets}
if [ "$1" != 1 ]; then take_over_units; restart_daemons; fi

# After the scriptlets of a package that this one replaces, which may disable its units.
%posttrans
%{scriptlets}
take_over_units

%preun
%{scriptlets}
if [ "$1" = 0 ]; then
	stop_everything
	systemctl -q --no-reload disable leil-uraft.service leil-ha-master.service || true
fi

%files
/usr/sbin/*
/usr/lib/systemd/system/*
/usr/share/bash-completion/completions/*
/usr/share/zsh/site-functions/*
/usr/share/leil-uraft
%doc /usr/share/man/man?/*
%doc /usr/share/doc/leil-uraft

%changelog
* %{today} %{maintainer} - %{version}-%{release}
- See CHANGELOG.md.
