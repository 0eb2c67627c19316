# build-rpms defines reprieve_version, slurm_release and slurm_beyond.
%bcond_without cuda

Name:           reprieve
Version:        %{reprieve_version}
Release:        1.slurm%{slurm_release}%{?dist}
Summary:        Slurm plugin and command that save and requeue training jobs
License:        Unspecified
Source0:        reprieve-%{version}.tar.gz

BuildRequires:  gcc, meson >= 0.63, scdoc, slurm-devel, uthash-devel
BuildRequires:  pkgconfig(hiredis), pkgconfig(jansson), pkgconfig(libevent_core)
BuildRequires:  pkgconfig(libisal), pkgconfig(libsodium)
Requires:       slurm >= %{slurm_release}, slurm < %{slurm_beyond}

%description
With Reprieve, a training job loses no work to time limits, preemption or dead
nodes. This package has the command, and the SPANK plugin for Slurm %{slurm_release}.
The plugin is off until plugstack.conf includes
%{_datadir}/reprieve/00-reprieve.conf.

%package libs
Summary:        Checkpoint and resume for training jobs

%description libs
The library with which all ranks agree on a step, save it and resume from it.

%package devel
Summary:        Headers for Reprieve's library
Requires:       %{name}-libs%{?_isa} = %{version}-%{release}

%description devel
The headers and the pkg-config file.

%prep
%setup -q

%build
%set_build_flags
meson setup build --buildtype=plain --prefix=%{_prefix} --libdir=%{_libdir} \
    -Dplugin=enabled -Dcuda=%{?with_cuda:enabled}%{!?with_cuda:disabled} \
    -Dpython=disabled -Dtests=disabled -Dexamples=disabled
meson compile -C build

%install
meson install -C build --no-rebuild --destdir=%{buildroot}
# Files only, since other packages own these folders. The star allows for compressed man pages.
find %{buildroot}%{_datadir} ! -type d ! -path '%{buildroot}%{_datadir}/reprieve/*' \
    ! -path '*/man3/*' -printf '%{_datadir}/%%P*\n' >data.list
echo %{_datadir}/reprieve >>data.list
rm -r docs/man # their sources are no part of the manual

%files -f data.list
%doc README.md CHANGELOG.md docs
%{_bindir}/reprieve
%{_libdir}/slurm/spank_reprieve.so

%files libs
%{_libdir}/libreprieve.so.*

%files devel
%{_includedir}/reprieve*.h
%{_libdir}/libreprieve.so
%{_libdir}/pkgconfig/reprieve.pc
%{_mandir}/man3/*
