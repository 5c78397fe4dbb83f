# Runs a script for Vivado in tclsh: tclsh vivado.tcl SCRIPT [ARGUMENT...]
#
# Vivado's commands are stand-ins that check what can be known without it: that files exist, that
# cells and ports are made before they are named, that the core's pins are in its Verilog, that each
# of its buses is connected once, and the rules in validate_bd_design. AMD's own IP, pins and
# properties are taken on trust.

set project ""
set modules [dict create]
set cells [dict create]
set ports {}
set joined [dict create]
set constraints {}
set kinds [dict create]
set settings [dict create]
set mapped [dict create]
set hub_clock ""

proc option {name words} {lindex $words [expr {[lsearch -exact $words $name] + 1}]}
proc need {condition message} {if {![uplevel 1 [list expr $condition]]} {error $message}}
proc slurp {path} {
  set file [open $path]
  set text [read $file]
  close $file
  return $text
}
proc ports_of {module} {
  need {[dict exists $::modules $module]} "no module $module"
  regexp {(?s)^(.*?)\n\);} [dict get $::modules $module] -> header
  lmap {_ name} [regexp -all -inline {put +wire (?:\[\d+:0\] )?(\w+)} $header] {set name}
}
proc check_hierarchy {module} {
  need {[dict exists $::modules $module]} "no source has the module $module"
  foreach {_ used} [regexp -all -inline -line {^  (\w+) \w+ \($} [dict get $::modules $module]] {
    if {![info exists ::checked($used)]} {set ::checked($used) 1; check_hierarchy $used}
  }
}

proc create_project {args} {
  if {"-in_memory" ni $args} {
    lassign [lsearch -all -inline -not -exact $args -force] name ::folder
    need {"-force" in $args || ![file exists $::folder/$name.xpr]} "the project already exists"
    file mkdir $::folder
    close [open $::folder/$name.xpr w]
  }
  set ::project made
  puts "part [option -part $args]"
}
proc open_project {path} {
  slurp $path
  set ::folder [file dirname $path]
  puts "opened"
}
proc set_property {args} {
  if {[lindex $args 0] eq "-dict"} {
    foreach {name value} [lindex $args 1] {dict set ::settings [lindex $args end] $name $value}
  }
}
proc connect_debug_port {port net} {set ::hub_clock $net}
proc get_nets {args} {lindex $args end}
proc get_pins {path} {get_bd_pins [string map {system_i/ ""} $path]}
proc get_bd_addr_spaces {path} {return $path}
proc assign_bd_address {args} {
  if {![llength $args]} return
  set range [expr [string map {K *1024} [option -range $args]]]
  need {[option -offset $args] % $range == 0} "a segment is not aligned to its size"
  dict lappend ::mapped [option -target_address_space $args] [option -offset $args] $range
}
proc current_project {args} {return $::project}
proc add_files {args} {
  foreach path [lindex $args end] {
    if {$path eq "wrapper"} continue
    set text [slurp $path]
    if {[file extension $path] eq ".xdc"} {lappend ::constraints $path}
    if {[regexp -line {^module (\w+)} $text -> name]} {dict set ::modules $name $text}
  }
}
proc read_verilog {paths} {add_files $paths}
proc read_xdc {args} {add_files [lindex $args end]}
proc apply_constraints {} {foreach path $::constraints {source $path}}
proc synth_design {args} {
  check_hierarchy [option -top $args]
  set ::ports [ports_of [option -top $args]]
  apply_constraints
  puts "synthesised [option -top $args]"
}
proc get_ports {args} {need {[llength $args] > 1 || $args in $::ports} "no port $args"}

# Vivado otherwise assumes two transfers at a time, and builds logic for narrow bursts.
proc check_managers {verilog} {
  foreach {_ bus} [regexp -all -inline {output wire (m_axi_\w+)_arvalid} $verilog] {
    set declared "$bus, SUPPORTS_NARROW_BURST 0, NUM_READ_OUTSTANDING \[1-9]\[^\"]*NUM_WRITE_OUTSTANDING"
    need {[regexp $declared $verilog]} "$bus does not declare its transfers"
  }
}
# An MMCM's VCO is 100 MHz times eighths over a whole number, from 800 to 1,600 MHz. Its first
# output divides that by eighths too, and the others by whole numbers.
proc check_mmcm {cell} {
  set wanted [dict filter [dict get $::settings $cell] key *_REQUESTED_OUT_FREQ]
  for {set divide 1} {$divide <= 10} {incr divide} {
    for {set eighths [expr {64 * $divide}]} {$eighths <= min(1024, 128 * $divide)} {incr eighths} {
      set exact 1
      dict for {name mhz} $wanted {
        set steps [expr {[string match *CLKOUT1_* $name] ? 1 : 8}]
        if {100 * $eighths % ($steps * $divide * $mhz)} {set exact 0}
      }
      if {$exact} return
    }
  }
  error "one MMCM cannot make [dict values $wanted] MHz"
}
proc check_xdma {cell} {
  foreach probe {0x2000 0x3000} {
    set answered 0
    foreach {offset range} [dict get $::mapped $cell/M_AXI_LITE] {
      if {$offset <= $probe && $probe < $offset + $range} {set answered 1}
    }
    need {$answered} "nothing answers the XDMA driver at $probe"
  }
}
proc check_hbm {cell} {need {$::hub_clock eq "$cell/APB_0_PCLK"} "the debug hub has no clock"}
proc check_zynq {cell} {
  foreach bus [dict keys $::joined $cell/S_AXI_HP*] {
    regexp {HP(\d)} $bus -> port
    need {[dict exists $::joined $cell/saxihp${port}_fpd_aclk]} "$bus has no clock"
    need {[dict exists $::settings $cell CONFIG.PSU__USE__S_AXI_GP[expr {$port + 2}]]} "$bus is off"
  }
}

proc create_bd_cell {args} {
  set name [lindex $args end]
  need {![dict exists $::cells $name]} "$name is made twice"
  dict set ::cells $name {}
  dict set ::kinds $name [lindex [split [option -vlnv $args] :] end]
  if {[option -type $args] eq "module"} {
    check_managers [dict get $::modules [option -reference $args]]
    check_hierarchy [option -reference $args]
    dict set ::cells $name [ports_of [option -reference $args]]
  }
}
proc create_bd_port {args} {lappend ::ports [lindex $args end]}
proc create_bd_intf_port {args} {
  set name [lindex $args end]
  lappend ::ports $name ${name}_clk_p ${name}_clk_n
}
proc get_bd_cells {name} {need {[dict exists $::cells $name]} "no cell $name"; return $name}
proc get_bd_ports {name} {get_ports $name; return $name}
proc get_bd_intf_ports {name} {get_bd_ports $name}
proc find_pin {path suffix} {
  lassign [split $path /] cell pin
  set known [dict get $::cells [get_bd_cells $cell]]
  need {$known eq "" || [lsearch -glob $known $pin$suffix] >= 0} "no pin $path"
  return $path
}
proc get_bd_pins {path} {find_pin $path ""}
proc get_bd_intf_pins {path} {find_pin $path _*valid}
proc claim {pin other} {
  need {![dict exists $::joined $pin]} "$pin is connected twice"
  dict set ::joined $pin $other
}
proc connect_bd_net {driver load} {claim $load $driver; dict set ::joined $driver $load}
proc connect_bd_intf_net {a b} {claim $a $b; claim $b $a}
proc validate_bd_design {} {
  dict for {cell pins} $::cells {
    foreach pin $pins {
      regsub {_[a-z]+$} $pin "" bus
      set tied [dict keys $::joined $cell/${bus}_t*]
      need {[dict exists $::joined $cell/$bus] || $tied ne ""} "$cell/$bus is not connected"
    }
  }
  apply_constraints
  set checks {clk_wiz check_mmcm xdma check_xdma hbm check_hbm zynq_ultra_ps_e check_zynq}
  dict for {cell kind} $::kinds {
    if {[dict exists $checks $kind]} {[dict get $checks $kind] $cell}
  }
  # For each tile, the memory's port that its SmartConnect leads to.
  foreach bus [lsort -dictionary [dict keys $::joined core/m_axi_tile*]] {
    lappend ports [dict get $::joined [file dirname [dict get $::joined $bus]]/M00_AXI]
  }
  puts [string map {hbm/SAXI_ "" ps/S_AXI_ "" _FPD "" * ""} $ports]
}
proc make_wrapper {args} {return wrapper}
proc launch_runs {args} {
  close [open $::folder/system_wrapper.bin w]
  puts "launched"
}
proc get_property {name args} {dict get [list PROGRESS 100% STATS.WNS 0.1 DIRECTORY $::folder] $name}
foreach name {
  update_compile_order create_bd_design get_bd_addr_segs get_debug_cores get_board_parts reset_run
  apply_bd_automation save_bd_design get_files current_fileset current_design wait_on_run get_runs
  write_checkpoint report_utilization report_timing_summary create_clock set_false_path
  set_input_delay set_output_delay
} {proc $name {args} {}}

set argv [lassign $argv script]
source $script
